"""The rules that hide a unit's label: its neutral name, answer files and lines, and safe links."""

import codecs
import fnmatch
import glob
import posixpath
import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache

from pytest_skillbench.model.unit import HiddenLine

BLIND_NAME = "skill"
OUTSIDE = ".outside"
"""Where a link that leaves its unit points: beside the copy, in a folder that is never made."""

_FRONT_MATTER = re.compile(r"\ufeff?\s*---[ \t]*\n(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)
_NAME_ENTRY = re.compile(r"^[\"']?name[\"']?[ \t]*:(.*(?:\n[ \t].*){0,9})", re.MULTILINE)
# No space or punctuation that a shell would act on, and no ending that makes a scanner take the
# path for a file or an address.
_SAFE_NAME = re.compile(r"(?!.*\.(?:md|zip|skill|git)\Z)\w[\w.-]*", re.IGNORECASE)
MAX_NAME_BYTES = 255

ANSWER_FILES = ("_expected.json",)


def declared_name(skill_text: bytes) -> str:
    """The ``name`` in the front matter, even if the rest is not valid YAML. Empty if none."""
    front = _FRONT_MATTER.match(skill_text.decode(errors="replace").replace("\r\n", "\n"))
    entry = _NAME_ENTRY.search(front[1]) if front else None
    value = entry[1].strip()[: 2 * MAX_NAME_BYTES] if entry else ""
    if not value or _SAFE_NAME.fullmatch(value):
        return value
    import yaml  # most names need no parser

    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(parsed := yaml.load(value, yaml.BaseLoader), str):
            return parsed.strip()
    return value


def folder_name(declared: str) -> str:
    is_safe = _SAFE_NAME.fullmatch(declared) and len(declared.encode()) <= MAX_NAME_BYTES
    return declared if is_safe else BLIND_NAME


def inner_target(name: str, target: str, links: Container[str]) -> str | None:
    """The path in the unit that the link ``name`` points at, or None if it points out."""
    if target.startswith("/"):
        return None
    reached = name.split("/")[:-1]
    has_passed_link = False
    for part in target.split("/"):
        if part == "..":
            if not reached or has_passed_link:  # going up from a link may end anywhere
                return None
            reached.pop()
        elif part not in ("", "."):
            reached.append(part)
            has_passed_link = has_passed_link or "/".join(reached) in links
    return "/".join(reached)


def link_within(name: str, path: str) -> str:
    """The target for a link at ``name`` to ``path``, both relative to the unit."""
    return posixpath.relpath(f"/{path}", posixpath.dirname(f"/{name}"))


def link_to_nowhere(name: str, target: str) -> str:
    """A target that leaves the unit and ends in the same names, but at which nothing exists.

    It keeps no ``..`` of its own, since ``realpath`` would follow that out of a missing folder.
    """
    names = [part for part in target.split("/") if part not in ("", ".", "..", OUTSIDE)]
    return "/".join([*[".."] * (name.count("/") + 1), OUTSIDE, *names])


def without_lines(data: bytes, patterns: Sequence[str]) -> bytes:
    """The data without the lines that match. A blank left behind would still tell the label."""
    present = [it for it in patterns if all(part in data for part in it.encode().split(b"*"))]
    if not present:
        return data
    # Only * is special. fnmatch writes it so that it cannot backtrack, and so cannot hang.
    globs = ("*".join(map(glob.escape, it.split("*"))) for it in present)
    matches = re.compile("|".join(map(fnmatch.translate, globs)).encode()).match
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    lines = data.removeprefix(mark).splitlines(keepends=True)
    return mark + b"".join(line for line in lines if not matches(line.strip()))


def answer_matcher(hide: Sequence[str | HiddenLine]) -> Callable[[str], bool]:
    return _matcher((*ANSWER_FILES, *(it for it in hide if isinstance(it, str))))


@cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A test of whether a file, or any folder above it, matches a pattern in any letter case."""
    globs = [p.replace("\\", "/").removeprefix("./").rstrip("/") for p in patterns]
    globs = [it.removeprefix("**/") for it in globs]

    def any_of(chosen: list[str]) -> Callable[[str], object]:
        return re.compile("|".join(map(fnmatch.translate, chosen)) or "(?!)", re.IGNORECASE).match

    by_name = any_of([it for it in globs if "/" not in it])
    whole = [it.lstrip("/") for it in globs if "/" in it]
    by_path = any_of([*whole, *(f"{path}/*" for path in whole)])
    return lambda name: bool(by_path(name)) or any(map(by_name, name.split("/")))
