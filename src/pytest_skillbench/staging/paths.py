"""Makes safe the names that a unit chooses and staging puts on disk: its own, and its links'."""

import posixpath
import re
from collections.abc import Container
from contextlib import suppress

BLIND_NAME = "skill"
OUTSIDE = ".outside"
"""Where a link that leaves its unit points: beside the copy, in a folder that is never made."""

_FRONT_MATTER = re.compile(r"\ufeff?\s*---[ \t]*\n(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)
_NAME_ENTRY = re.compile(r"^[\"']?name[\"']?[ \t]*:(.*(?:\n[ \t].*){0,9})", re.MULTILINE)
# No space or punctuation that a shell would act on, and no ending that makes a scanner take the
# path for a file or an address.
_SAFE_NAME = re.compile(r"(?!.*\.(?:md|zip|skill|git)\Z)\w[\w.-]*", re.IGNORECASE)
MAX_NAME_BYTES = 255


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
