"""The keys that map any scanner's output onto verdict, score and findings."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label, gravity
from pytest_skillbench.scanners.locate import Build, ask_version
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.profile import CommandLine, Operational
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.reader import (
    THROTTLED,
    WORDS,
    ReportError,
    ReportReader,
    check_outcome,
    failure,
    load_json,
    number,
    overruled,
    read_contract,
    read_findings,
    read_risks,
    read_usage,
    reported_failure,
    text,
    unknown_shape,
    worst,
)
from pytest_skillbench.scanners.sarif import LEVELS, read_sarif

_QUOTED = re.compile(r"""(['"`])(?:\\.|(?!\1)[^\\])*+\1""", re.DOTALL)
_INNERMOST = re.compile(r"[\[{][^\[\]{}]*[\]}]")
# What is done to each entry of a list: in "issues[].at.level | sort(@)", that is ".at.level".
_STEP_AFTER_LIST = re.compile(r"(?<=[#*])\s*\.(?:\s*[\w.]+(?:\([^()]*\))?|(?<=\.)#+)+")
ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError)
"""What ``search`` may raise."""
_GLOB = re.compile(r"[*?[]")
_ERROR_FIELD = re.compile(
    r"(?i:(\w*_)?(err|errors?|exceptions?|failure)"
    r"(_?(messages?|msg|text|details?|reason|description|code|type))?)"
    r"|[a-z]+Errors?(Message)?",
    re.ASCII,
)
_STATUS_FIELD = re.compile(r"(\w*_|scan)?(status|state)|result", re.IGNORECASE)
_SUCCESS_FIELD = re.compile(r"(is_?)?(ok|success(ful)?|succeeded|completed?)", re.IGNORECASE)
_BROKEN = ("error", "errored", "crashed", "aborted", "cancelled", "timeout", "timed_out")
_UNSUCCESSFUL = ("fail", "failed", "failure", "incomplete", "partial", "skipped")
_ERROR_DEPTH = 3
_MARKS = {
    "auth_failed": Outcome.AUTH_FAILED,
    THROTTLED: Outcome.DEGRADED,
    "timeout": Outcome.TIMEOUT,
    "degraded": Outcome.DEGRADED,
    "rejected": Outcome.REJECTED,
    "error": Outcome.ERROR,
}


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
    """True if the expression skips a list's entry, as ``issues[].level`` does with no level."""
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
    """The expression with _ for each quoted character, and # for each in brackets."""
    outline, found = _QUOTED.sub(lambda match: "_" * len(match[0]), expression), 1
    while found:
        outline, found = _INNERMOST.subn(lambda match: "#" * len(match[0]), outline)
    return outline


def _pattern(pattern: str) -> str:
    try:
        matches_anything = re.search(pattern, "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if matches_anything:
        raise ValueError("matches empty output, so it would mark every scan")
    return pattern


Expression = Annotated[str, AfterValidator(checked_expression)]
Folded = Annotated[str, AfterValidator(lambda word: word.strip().casefold())]
Verdict = Annotated[Label, BeforeValidator(lambda v: v.casefold() if isinstance(v, str) else v)]
Mark = Literal["auth_failed", "throttled", "timeout", "degraded", "rejected", "error"]


class MappedProfile(ModelProfile):
    """A scanner of the user's own. It is model-backed only if its table says so."""

    works_in_rootdir: ClassVar = True

    format: Literal["json", "sarif"] = "json"
    verdict: Annotated[str, AfterValidator(checked_extraction)] | None = None
    verdicts: dict[Folded, Verdict] = Field(default_factory=dict)
    score: Expression | None = None
    score_direction: Literal["higher_is_worse", "higher_is_safer"] = "higher_is_worse"
    thresholds: dict[Literal["suspicious", "malicious"], FiniteFloat] = Field(default_factory=dict)
    findings: Expression | None = None
    usage: Expression | None = None
    error: Expression | None = None
    failures: dict[Mark, Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=dict)
    version_command: Annotated[CommandLine | None, Operational] = None

    @model_validator(mode="after")
    def _has_one_source_of_verdicts(self) -> Self:
        if self.thresholds and (self.verdict or self.verdicts):
            raise ValueError("thresholds and verdict or verdicts both decide the verdict; keep one")
        least = {word: self.danger(score) for word, score in self.thresholds.items()}
        if least.get("suspicious", -1e308) > least.get("malicious", 1e308):
            problem = "the threshold for suspicious must not be {} that for malicious, {}"
            if self.score_direction == "higher_is_safer":
                raise ValueError(problem.format("below", "since a higher score is safer"))
            raise ValueError(problem.format("above", 'unless score_direction = "higher_is_safer"'))
        return self

    @model_validator(mode="after")
    def _suits_its_format(self) -> Self:
        has_score = self.format == "json" or (self.format in ("sarif", "jsonl") and self.score)
        if self.score_direction == "higher_is_safer" and not has_score:
            remedy = "Leave it out" if self.score else "Add score, or leave it out"
            raise ValueError(f"score_direction needs a score, and this format has none. {remedy}")
        if self.format == "sarif" and not self.verdict and any(map(_GLOB.search, self.verdicts)):
            raise ValueError(
                "a pattern in verdicts never applies to a SARIF level. Name each level"
            )
        return self

    def danger(self, score: float) -> float:
        """The scanner's score as it is stored, where higher is always more dangerous."""
        return 0.0 - score if self.score_direction == "higher_is_safer" else score

    def with_version(self, build: Build, rootdir: Path) -> Build:
        if self.version_command is None:
            return build
        environment = self.environment()
        version = ask_version(self.version_command, rootdir, environment, self.masker(None))
        return replace(build, version=version)

    def declares_inputs(self) -> bool:
        return bool(self.watch)

    def network(self) -> str:
        return "unknown"

    def has_endpoint(self) -> bool:
        named = (self.model, self.base_url, self.key_variable, self.credential_command)
        return self.provider is not None or self.base_url_variable is not None or any(named)

    def endpoint(self) -> Endpoint | None:
        """The endpoint that its table names. A provider brings its usual address and key."""
        if self.provider is not None:
            endpoint = self.full_endpoint()
        elif self.has_endpoint():
            command, target = self.credential_command, self.key_variable
            sources = (target,) if target and not command else ()
            endpoint = Endpoint(None, self.model, self.given_url(), sources, command, target)
        else:
            return None
        if endpoint.credential_command and endpoint.key_target is None:
            raise SetupError('add key_variable = "NAME", the variable in which it reads its key.')
        return endpoint

    def key_target(self, provider: str) -> str | None:
        usual = "AWS_BEARER_TOKEN_BEDROCK" if provider == "bedrock" else None
        return super().key_target(provider) or usual

    def report_reader(self) -> ReportReader:
        return MappedReader(self.risks, keys=self)


@dataclass(frozen=True, kw_only=True)
class MappedReader(ReportReader):
    keys: MappedProfile

    def explain(self, exception: str, message: str) -> Failed:
        return self.marked_failure(message) or failure(Outcome.ERROR, "exception", message)

    def marked_failure(self, output: str) -> Failed | None:
        for mark, outcome in _MARKS.items():
            pattern = dict[str, str](self.keys.failures.items()).get(mark)
            if pattern and (match := re.search(pattern, output, re.MULTILINE)):
                line = output[output.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
                return failure(outcome, THROTTLED if mark == THROTTLED else "pattern", line.strip())
        return None

    def parse(self, report: str) -> Scan:
        try:
            scan = self.parse_output(report)
        except ReportError:
            if (marked := self.marked_failure(report)) is None:
                raise
            return Scan(result=marked)
        return overruled(scan, self.marked_failure(report))

    def parse_output(self, report: str) -> Scan:
        keys, document = self.keys, self.load(report)
        if reported := self.reported_error(document):
            effort = read_usage(_pick(keys.usage, "usage", document))
            return Scan(result=reported, effort=effort)
        mapped = (keys.verdict, keys.verdicts, keys.score, keys.thresholds, keys.findings)
        is_contract = keys.format == "json" and not (any(mapped) or keys.usage)
        scan = read_contract(document) if is_contract else self._read_mapped(document)
        if not isinstance(scan.result, Scored):
            return scan
        verdict = scan.result.verdict
        if scan.result.score is not None:
            result = scan.result.model_copy(update={"score": keys.danger(scan.result.score)})
            scan = scan.model_copy(update={"result": result})
        return overruled(scan, self.unread_error(document, verdict))

    def load(self, report: str) -> Any:
        return load_json(report)

    def unread_error(self, document: Any, verdict: Label) -> Failed | None:
        """A failure for a sign of an error in a field that no expression of the profile reads."""
        keys = self.keys
        readers = [it for it in (keys.error, keys.verdict, keys.score, keys.findings) if it]
        signs = _error_fields(document, (), is_benign=verdict is Label.BENIGN)
        for path, error in dict(signs).items():
            names = [step for step in path if step != "[]"]
            if not any(reads(each, document, names) for each in readers):
                field = ".".join(path).replace(".[]", "[]")
                message = (
                    f"The report has an error in {'.'.join(names)}. If that field is harmless, set "
                    f'error = "{field} && `false`". It holds: {text(error) or json.dumps(error)}'
                )
                return failure(Outcome.ERROR, "reported", message)
        return None

    def reported_error(self, document: Any) -> Failed | None:
        if self.keys.error and _says_something(error := _pick(self.keys.error, "error", document)):
            message = f"The scanner reported an error: {text(error) or json.dumps(error)}"
            return failure(Outcome.ERROR, "reported", message)
        return None

    def _read_mapped(self, document: Any) -> Scan:
        keys = self.keys
        effort = read_usage(_pick(keys.usage, "usage", document))
        if reported := reported_failure(document):
            return Scan(result=reported, effort=effort)
        if "outcome" not in (keys.verdict or ""):
            check_outcome(document)
        score = number(_pick(keys.score, "score", document))
        found = _pick(keys.findings, "findings", document)
        is_list_of_findings = isinstance(document, list) and not keys.findings
        findings = read_findings(document if is_list_of_findings else found)
        words, meanings = _pick(keys.verdict, "verdict", document), WORDS
        if keys.format == "sarif":
            levels, results = read_sarif(document)
            findings = findings if keys.findings else results
            if keys.verdict is None:
                words, meanings = levels, LEVELS
        if keys.thresholds:
            has_no_findings = document == [] and score is None
            verdict, said = Label.BENIGN if has_no_findings else self._by_threshold(score), None
        elif words is None or (keys.verdict and drops_entries(keys.verdict, document)):
            raise unknown_shape(f"a verdict at {keys.verdict or 'verdict'!r}")
        else:
            words = words if isinstance(words, list) else [words]
            meanings = {**by_pattern(words, keys.verdicts), **meanings, **keys.verdicts}
            verdict, said = worst(words, meanings)
        result = Scored(verdict=verdict, said=said, score=score, risks=read_risks(document))
        return Scan(result=result, findings=findings, effort=effort)

    def _by_threshold(self, score: float | None) -> Label:
        keys = self.keys
        if score is None:
            raise unknown_shape(f"a number at {keys.score or 'score'!r}")
        limits = keys.thresholds.items()
        reached = [word for word, limit in limits if keys.danger(score) >= keys.danger(limit)]
        return worst(reached, WORDS)[0]


def by_pattern(words: list[Any], verdicts: Mapping[str, Label]) -> dict[str, Label]:
    """The meaning of each word that a glob pattern matches: the longest, and then the gravest."""
    patterns = [key for key in verdicts if _GLOB.search(key)]
    patterns.sort(key=lambda key: (len(key), gravity(verdicts[key])))
    said = {(text(word) or "").strip().casefold() for word in words} - {""}
    return {word: verdicts[key] for key in patterns for word in said if fnmatchcase(word, key)}


def _error_fields(
    value: Any, parents: tuple[str, ...], *, is_benign: bool
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path and value of each field that tells of an error. A list is a step "[]" in a path."""
    if isinstance(value, list):
        for entry in (each for each in value if isinstance(each, dict)):
            yield from _error_fields(entry, (*parents, "[]"), is_benign=is_benign)
    depth = len(parents) - parents.count("[]")
    for key, each in value.items() if isinstance(value, dict) else ():
        path = (*parents, key)
        status = each.casefold() if isinstance(each, str) and _STATUS_FIELD.fullmatch(key) else ""
        # Beside a flagged verdict, or in a list of checks, these may only mean "it did not pass".
        unsuccessful = status in _UNSUCCESSFUL or (each is False and _SUCCESS_FIELD.fullmatch(key))
        if status in _BROKEN or (unsuccessful and is_benign and "[]" not in parents[1:]):
            yield path, each
        elif _ERROR_FIELD.fullmatch(key):
            # Elsewhere, a number is a tally of findings by level, and true is a setting.
            is_the_reports_own = not depth and key.lower() in ("error", "errors", "error_code")
            if _says_something(each) and (is_the_reports_own or not isinstance(each, int | float)):
                yield path, each
        elif depth + 1 < _ERROR_DEPTH:
            yield from _error_fields(each, path, is_benign=is_benign)


def _says_something(error: Any) -> bool:
    """False for null, false, 0, whatever is empty, and a list of only those."""
    return any(error) if isinstance(error, list) else bool(error)


def _pick(expression: str | None, default_key: str, document: Any) -> Any:
    if expression is None:
        return document.get(default_key) if isinstance(document, dict) else None
    try:
        return search(expression, document)
    except ERRORS:
        if default_key in ("verdict", "error"):
            raise unknown_shape(f"what {expression!r} needs") from None
        return None  # odd findings never void a verdict
