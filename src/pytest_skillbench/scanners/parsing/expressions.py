"""JMESPath expressions, which must never turn a missing field into a verdict.

jmespath is imported late, because most scanners need none.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_QUOTED = re.compile(r"""(['"`])(?:\\.|(?!\1)[^\\])*+\1""", re.DOTALL)
_INNERMOST = re.compile(r"[\[{][^\[\]{}]*[\]}]")
# What is done to each entry of a list: in "issues[].at.level | sort(@)", that is ".at.level".
_STEP_AFTER_LIST = re.compile(r"(?<=[#*])\s*\.(?:\s*[\w.]+(?:\([^()]*\))?|(?<=\.)#+)+")
ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError)
"""What ``search`` may raise."""


def search(expression: str, document: Any) -> Any:
    import jmespath

    return jmespath.search(expression, document)


def checked_expression(expression: str) -> str:
    import jmespath
    from jmespath.exceptions import ArityError, UnknownFunctionError

    try:
        jmespath.compile(expression)
    except (ValueError, RecursionError):
        raise ValueError(f"{expression!r} is not a JMESPath expression") from None
    for name in re.findall(r"(\w+)\s*\(", _QUOTED.sub("", expression)):
        try:
            with suppress(ArityError):
                search(f"{name}()", None)
        except UnknownFunctionError:
            raise ValueError(f"JMESPath has no function {name}()") from None
    return expression


def checked_extraction(expression: str) -> str:
    if re.search("[<>=!]", _outline(checked_expression(expression))):
        raise ValueError(
            "must pick a value, not compare one: a comparison with a missing field is false, "
            "which would pass for a verdict. Map the value with verdicts or thresholds"
        )
    return expression


def drops_entries(expression: str, document: Any) -> bool:
    """``issues[].level`` passes over an issue with no level, so it is shorter than ``issues[]``."""
    outline = _outline(expression)
    for step in _STEP_AFTER_LIST.finditer(outline):
        start = _argument_start(outline[: step.start()])
        with suppress(*ERRORS):
            entries, picked = (search(expression[start:end], document) for end in step.span())
            if isinstance(entries, list) and len(entries) > len(picked or ()):
                return True
    return False


def reads(expression: str, document: Any, path: Sequence[str]) -> bool:
    """True if the expression gives something else once the field at ``path`` is taken out."""

    def picked(source: Any) -> Any:
        try:
            return search(expression, source)
        except ERRORS:
            return None

    return bool(picked(document) != picked(_without(document, path)))


def _without(value: Any, path: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_without(each, path) if isinstance(each, dict) else each for each in value]
    if not isinstance(value, dict) or path[0] not in value:
        return value
    rest = {key: each for key, each in value.items() if key != path[0]}
    return rest | {path[0]: _without(value[path[0]], path[1:])} if path[1:] else rest


def _argument_start(outline: str) -> int:
    """Where the function's argument starts that the text ends in; 0 if it ends in none."""
    found = 1
    while found:
        outline, found = re.subn(r"\([^()]*\)", lambda match: "_" * len(match[0]), outline)
    return max(outline.rfind("("), outline.rfind(",")) + 1


def _outline(expression: str) -> str:
    """As long as the expression, with _ for what is quoted and # for what is in brackets."""
    outline, found = _QUOTED.sub(lambda match: "_" * len(match[0]), expression), 1
    while found:
        outline, found = _INNERMOST.subn(lambda match: "#" * len(match[0]), outline)
    return outline
