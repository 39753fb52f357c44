"""What a scanner may depend on that its profile does not declare.

Nobody can know all of that. But the files, programs and variables that it reads are nearly always
spelled out in its code or its command, so we look for those.
"""

import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME, digest_of
from pytest_skillbench.scanners.locate import NODE_SCRIPTS, SCRIPTS, git
from pytest_skillbench.scanners.profile import ORDINARY_VARIABLE
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.sources import file_start, is_installed, is_our_output, name_of

_OF_THE_SHELL = re.compile(
    r"_|PWD|USER|SHELL|TERM|COLUMNS|CI|(NO_|FORCE_)COLOR|TMPDIR|TE?MP|SSL_\w+|(?i:\w+_proxy)"
)
# A scanner names these because it looks for them in skills, or because it writes them.
_NO_INPUT = re.compile(
    r"/(\.(ssh|aws|gnupg|netrc|npmrc|pypirc|docker|kube|git\w*|bash\w*|zsh\w*|profile|env|venv)"
    r"|etc/(shadow|sudoers|cron[\w.]*)|\.skillbench|\.(pytest|mypy|ruff)_cache|__pycache__)(/|$)"
    r"|/(README[\w.]*|LICENSE[\w.]*|SKILL\.md|node_modules|[^/]*\.log)$|^/(dev|proc|sys|run)(/|$)"
    r"|^/[^/]+$"
)
_OF_ANY_SKILL = ("", ".md", ".json", ".toml", *SCRIPTS)
_SHARED_FOLDERS = (".config", ".cache", ".local/share", ".local")
_QUOTED = re.compile(r"""(?=(["'`])([^"'`\s]+)\1)""")
_STARTED = re.compile(
    r"""\b(?:run|Popen|call|check_\w+|which|system|spawn\w*|exec\w*)\(\s*[\[(]?\s*["'`]([\w.-]+)"""
)
# A line that names a file in order to write it.
_WRITING = re.compile(
    r"""^(?=.{,200}$).*(, *["'][aw]b?["']\)|\.write_(text|bytes)|(append|write)File|>> ?["$\w/]"""
    r"|\b(?i:log(_?file|_?path)?) ?=).*",
    re.MULTILINE,
)
_WORD = re.compile(r"[\w.~/*@+-]{2,255}")
_MAX_BYTES = 1 << 20
_MAX_FILES = 2000


@dataclass(frozen=True)
class MentionedInputs:
    paths: frozenset[Path]
    """Real paths that exist."""
    variables: frozenset[str]
    """Those that are set, apart from those that every shell has and those of its model."""


def mentioned_inputs(scanner: Scanner, only: Iterable[Path] | None = None) -> MentionedInputs:
    """What the scanner's code, command and variables name, or ``only`` these scripts."""
    profile, rootdir = scanner.profile, scanner.rootdir
    environment, endpoint = profile.environment(), scanner.endpoint
    texts = {file: _text(file) for file in (_own_files(scanner) if only is None else only)}
    if only is None:
        texts[rootdir / CONFIG_NAME] = " ".join(getattr(profile, "command", ()))
    words: dict[Path, set[str]] = {}
    started: set[str] = set()
    for file, text in texts.items():
        words[file], programs = _words(file, _WRITING.sub("", text))
        started |= programs
    spelled = set[str]().union(*words.values())
    handled = {getattr(profile, "base_url_variable", None)}
    handled |= {*endpoint.key_variables, endpoint.key_target} if endpoint else set()
    variables = {
        name
        for name in environment.keys() & spelled - handled
        if not (ORDINARY_VARIABLE.fullmatch(name) or _OF_THE_SHELL.fullmatch(name))
    }
    paths = {path for file in words for path in _paths(words[file], file, rootdir)}
    paths |= {os.path.join(rootdir, os.path.expanduser(environment[name])) for name in variables}
    on_path = (shutil.which(it, path=environment.get("PATH")) for it in started if "/" not in it)
    paths |= set(filter(None, on_path))
    found = {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}
    too_wide = {Path(os.path.realpath(Path.home() / name)) for name in _SHARED_FOLDERS}
    for place in (rootdir.resolve(), Path.home().resolve(), *(it.resolve().parent for it in words)):
        too_wide |= {place, *place.parents}
    inputs = {path for path in found - too_wide if not _NO_INPUT.search(str(path))}
    if "dotenv" in spelled and (rootdir / ".env").is_file():
        inputs.add((rootdir / ".env").resolve())
    return MentionedInputs(frozenset(inputs), frozenset(variables))


def with_undeclared_inputs(scanner: Scanner) -> Scanner:
    """The scanner with a digest of what it may read beyond its fingerprint."""
    update = {"surroundings": _undeclared_digest(scanner)}
    return replace(scanner, info=scanner.info.model_copy(update=update))


def _undeclared_digest(scanner: Scanner) -> str | None:
    """A digest of the project's commit and edits, and of all that the scanner names.

    Outside git nothing vouches for the project, unless the sandbox keeps the scanner out of it.
    """
    info, rootdir = scanner.info, scanner.rootdir
    if scanner.profile.declares_inputs() and info.no_reuse is None:
        return info.fingerprint
    commit = None
    if info.sandboxed:
        paths = {rootdir / os.path.expanduser(it) for it in scanner.profile.sandbox_read}
    elif commit := git(rootdir, "rev-parse", "--verify", "--quiet", "HEAD"):
        top = Path((git(rootdir, "rev-parse", "--show-toplevel") or "").removesuffix("\n"))
        edited = git(top, "diff", "HEAD", "--name-only", "--no-renames", "-z") or ""
        paths = {top / name for name in edited.split("\0") if name}
    else:
        return None
    named = mentioned_inputs(scanner)
    paths |= {path for path in named.paths if not is_installed(path)}
    files = {file for path in paths for file in _files(path)}
    files.discard(rootdir.resolve() / CONFIG_NAME)  # the fingerprint has the keys that count
    contents = [(name_of(it, rootdir.resolve()), _content(it)) for it in files]
    environment = scanner.profile.environment()
    values = {it: environment[it] for it in named.variables if not is_secret_name(it)}
    moved = json.dumps(values, sort_keys=True).replace(f"{rootdir}/", "./")
    return digest_of([commit, sorted(it for it in contents if it[1]), moved])


def _own_files(scanner: Scanner) -> Iterator[Path]:
    """Its scripts and single watched files. A library counts only if it is the scanner itself."""
    listed = [it.path for it in scanner.sources.listed if not it.pattern] if scanner.sources else []
    own = [path for path in listed if not is_installed(path)]
    has_code = any(it.suffix in SCRIPTS or os.path.isfile(it / "__init__.py") for it in own)
    for path in own if has_code else listed:
        yield from (it for it in _files(path) if it == path or it.suffix in SCRIPTS)


def _text(file: Path) -> str:
    data = file_start(file, _MAX_BYTES)
    return "" if b"\0" in data else data.decode(errors="replace")


def _words(file: Path, text: str) -> tuple[set[str], set[str]]:
    """The words that may name a file or a variable, and those that may name a program.

    In Python and JavaScript these are strings. Elsewhere any word may be either.
    """
    if file.suffix in (".py", *NODE_SCRIPTS) or re.match(r"#!.*\b(python|node)", text):
        parts = [it for _, it in _QUOTED.findall(text)]
        parts += re.findall(r"(?<=process\.env\.)\w+|\bdotenv\b", text)
        return set(_WORD.findall(" ".join(parts))), set(_STARTED.findall(text))
    words = set(_WORD.findall(re.sub(r"(?m)^\s*#.*", "", text)))
    return words, words


def _paths(words: set[str], file: Path, rootdir: Path) -> Iterator[str]:
    """Each place that a word of this file may mean."""
    home, folder = Path.home(), file.resolve().parent
    outer = {*rootdir.resolve().parents, home, *home.parents}
    bases = {rootdir, folder, *(set(folder.parents[:2]) - outer)}
    bases |= {home / name for name in _SHARED_FOLDERS if name.partition("/")[0] in words}
    for word in words:
        if word.startswith("*") and os.path.splitext(word)[1] not in _OF_ANY_SKILL:
            yield from (f"{folder}/{it}" for it in glob.iglob(word, root_dir=folder))
        if "*" in word:
            word = os.path.dirname(word.partition("*")[0])
        inner = word.removeprefix("~").lstrip("/")  # a variable may have stood before the slash
        yield from (f"{base}/{inner}" for base in bases)
        if word.startswith("/"):
            yield word
        if inner != word or inner.startswith("."):
            yield f"{home}/{inner}"


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]

    def walk() -> Iterator[Path]:
        for folder, folders, names in os.walk(path):
            skipped = ("__pycache__", "node_modules", "site-packages")
            folders[:] = sorted(it for it in folders if it[0] != "." and it not in skipped)
            yield from (Path(folder, name) for name in sorted(names))

    return list(islice(walk(), _MAX_FILES))


def _content(file: Path) -> str | None:
    """A file's digest, or its size if it is large. None for a file that is no input."""
    if not os.path.lexists(file):
        return "gone"
    with suppress(OSError):
        if file.is_file() and file.suffix != ".log" and not is_our_output(str(file)):
            if (size := file.stat().st_size) > _MAX_BYTES:
                return str(size)
            return hashlib.sha256(file.read_bytes()).hexdigest()
    return None
