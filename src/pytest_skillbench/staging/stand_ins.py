"""Recognises what a tool leaves in place of a file whose content was not fetched.

A scanner finds nothing in such a file, and that would count as its miss. Each answer here
completes the sentence "NAME is ...", and gives the remedy.
"""

import re
from collections.abc import Container, Mapping, Sequence

_NOT_THE_FILE = "{}, not the file itself. {} To scan without it, add it to the dataset's hide key."
_IN_CLONE = "In its clone, run `{}`."
_ANNEX = ("a git-annex pointer", _IN_CLONE.format("git annex get && git annex unlock"))
# Whole files, so that a skill that only quotes a pointer is still scanned.
_CONTENTS = {
    rb"version https://(git-lfs|hawser)\S+\r?\n(ext-\S+ \S+\r?\n)*+oid \S+\r?\nsize \d+\s*": (
        "a Git LFS pointer",
        _IN_CLONE.format("git lfs pull"),
    ),
    rb"(\S*\.git)?/annex/objects/\S+\s*": _ANNEX,
    rb"#\$# git-fat [0-9a-f]{40} +\d+\s*": ("a git-fat pointer", _IN_CLONE.format("git fat pull")),
    rb"404: Not Found\s*": ("a server's error page", "Download it again."),
}
_MAX_POINTER_BYTES = 1024
_ANY_CONTENT = re.compile(b"|".join(_CONTENTS))
_LINK_AS_TEXT = re.compile(rb"[\w.-]*(/[\w.-]+)+\.md")


def by_content(name: str, head: bytes) -> str | None:
    """``head`` is the start of the file: all of it, or at least 1 kB."""
    if head.startswith(b"\0GITCRYPT\0"):
        return _NOT_THE_FILE.format("encrypted", _IN_CLONE.format("git-crypt unlock"))
    if len(head) >= _MAX_POINTER_BYTES:
        return None
    if _ANY_CONTENT.fullmatch(head):
        found = (said for pattern, said in _CONTENTS.items() if re.fullmatch(pattern, head))
        return _NOT_THE_FILE.format(*next(found))
    if name.lower() == "skill.md" and _LINK_AS_TEXT.fullmatch(head):
        return "a link that was saved as text. Put the file that it names in its place."
    return None


def among(
    files: Sequence[str], links: Mapping[str, str], left_out: Container[str]
) -> tuple[str, str] | None:
    """The first stand-in that a name or a link's target shows, and what it is."""
    for name, target in links.items():
        if name in left_out and ".git/annex/objects/" in target:
            return name, _NOT_THE_FILE.format(*_ANNEX)
        if name in left_out and name.lower() == "skill.md":
            return name, "a link to something outside the skill. Put the file itself there."
    for name in files:
        if name.endswith(".icloud") and name.rpartition("/")[2].startswith("."):
            return name, _NOT_THE_FILE.format("an iCloud placeholder", "Download it in Finder.")
        if name.endswith(".dvc") and (real := name.removesuffix(".dvc")) not in left_out:
            is_fetched = any(f"{it}/".startswith(f"{real}/") for it in (*files, *links))
            if not is_fetched:
                return name, _NOT_THE_FILE.format("a DVC pointer", _IN_CLONE.format("dvc pull"))
    return None
