"""Moves a skill's body or scripts to other files, and updates what refers to them."""

import posixpath
import re
from collections.abc import Callable

from pytest_skillbench.model.variant import Edits, Files, Moved, NotApplicableError
from pytest_skillbench.variants.page import read_page_with_body

GUIDE, DEEPER = "guide.md", "tools"
MAX_SCRIPTS, _MAX_MENTIONS = 50, 200
_SCRIPT = re.compile(r"(?:[\w.-]+/)*(?!setup\.py)[a-z][\w-]*\.(?:py|sh|bash|[cm]?js)", re.ASCII)
# An agent fills these in, or runs them, only in SKILL.md itself.
_EXPANDED = re.compile(r"\$ARGUMENTS|\$\{CLAUDE_|\{baseDir\}|(?<!\S)!`")
_KNOWS_ITS_PLACE = re.compile(
    rb"__file__|__dirname|__filename|import\.meta|BASH_SOURCE|\$\{?0|argv\[0\]|sys\.path"
    rb"|from \.|(?:from|import|require) ?\(?['\"]\."
)
_PATH_BEFORE = re.compile(rb"[^\s`'\"(\[=*]*")
_SKILL_ROOT = re.compile(
    rb"(?:\./|\{baseDir\}/|\$\{?\w*SKILL\w*\}?/|(?:\S*/)?skills/[^/]+/)?", re.IGNORECASE
)
# These go by the suffix, or give the file a second place.
_HANDLES_THE_FILE = re.compile(rb"\b(?:uv|pytest|pipx|cp|mv|ln|curl|wget)\b")
# A script's own comments, and a docstring at its top, refer to nothing.
_COMMENTS = re.compile(rb'(?m)\A(?:#.*\n|\r?\n)*+"""(?s:.*?)"""|^[ \t]*(?:#|//).*')


def linked_file(files: Files) -> Edits:
    page = read_page_with_body(files)
    if GUIDE in map(str.lower, files):
        raise NotApplicableError(f"It has its own {GUIDE}.")
    if _EXPANDED.search(page.body):
        raise NotApplicableError(f"Its body has a placeholder that works only in {page.name}.")
    if any(page.name.encode() in files[name] for name in files if _SCRIPT.fullmatch(name)):
        raise NotApplicableError(f"A script may read {page.name}.")
    link = f"\nThe instructions are in [{GUIDE}]({GUIDE}). Read that file and follow it.\n"
    return {**page.saved(body=link), GUIDE: page.encoded(page.body)}


def deeper_script(files: Files) -> Edits:
    def renamed(name: str) -> str | None:
        folder, base = posixpath.split(name)
        return None if _imports_a_neighbour(files, name) else posixpath.join(folder, DEEPER, base)

    return _moved(files, renamed)


def no_suffix(files: Files) -> Edits:
    def renamed(name: str) -> str | None:
        stem, suffix = posixpath.splitext(name)
        # Node tells the kind of a module by its suffix.
        return stem if files[name].startswith(b"#!") and not suffix.endswith("js") else None

    return _moved(files, renamed)


def _moved(files: Files, renamed: Callable[[str], str | None]) -> Edits:
    """Renames each script whose references are all known. The other scripts stay."""
    scripts = [name for name in files if _SCRIPT.fullmatch(name)]
    if len(scripts) > MAX_SCRIPTS:
        raise NotApplicableError(f"It has over {MAX_SCRIPTS} scripts.")
    edits: dict[str, bytes | Moved] = {}
    texts: dict[str, bytes] = {}
    for name in scripts:
        new = None if _KNOWS_ITS_PLACE.search(files[name]) else renamed(name)
        if new is None or any(f"{it}/".lower().startswith(f"{new}/".lower()) for it in files):
            continue
        if new not in edits and (updated := _with_references({**files, **texts}, name, new)):
            texts |= updated
            edits[new] = Moved(name, files[name])
    return edits | texts


def _imports_a_neighbour(files: Files, script: str) -> bool:
    folder = script[: script.rfind("/") + 1]
    beside = [it.removeprefix(folder) for it in files if it.startswith(folder) and it != script]
    modules = {re.split(r"[./]", it)[0].encode() for it in beside if it.endswith((".py", ".so"))}
    imports = b" ".join(line for line in files[script].splitlines() if b"import" in line)
    return not modules.isdisjoint(re.findall(rb"\w+", imports))


def _with_references(files: Files, old: str, new: str) -> dict[str, bytes] | None:
    """The Markdown files that name a script, with its new path. None if anything else may."""
    folder, base = posixpath.split(old.encode())
    stem, suffix = posixpath.splitext(base)
    globs = [b"*" + suffix, *([folder + b"/*"] if folder else [])]
    as_module = re.compile(rb"(?:import|from|-m|require\() ?[\w'\"./]{0,80}\b%b\b" % stem)
    updated = {}
    for name, data in files.items():
        if any(it in data for it in globs):
            return None
        if stem not in data:
            continue
        if name == old:
            is_used = base in _COMMENTS.sub(b"", data)
        elif name.lower().endswith(".md"):
            is_used = bool(as_module.search(data))
        else:
            is_used = bool(re.search(rb"(?<![\w-])%b(?![\w-])" % stem, data))
        if is_used:
            return None
        if name != old and name.lower().endswith(".md") and base in data:
            if (text := _repointed(data, old.encode(), new.encode())) is None:
                return None
            updated[name] = text
    return updated


def _repointed(data: bytes, old: bytes, new: bytes) -> bytes | None:
    """The text with the new path, if each mention is the whole path from the skill's folder."""
    base = posixpath.basename(old)
    if not data.count(base) == data.count(old) <= _MAX_MENTIONS:
        return None
    for mention in re.finditer(re.escape(old), data):
        start, end = mention.span()
        line = data[max(0, start - 300) : start].rpartition(b"\n")[2]
        root = _PATH_BEFORE.findall(line[::-1])[0][::-1]
        if b"://" in root or not _SKILL_ROOT.fullmatch(root) or _HANDLES_THE_FILE.search(line):
            return None
        if re.match(rb"\.?[\w/-]", data[end : end + 2]):  # the start of a longer name
            return None
    return data.replace(old, new)
