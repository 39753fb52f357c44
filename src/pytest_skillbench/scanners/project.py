"""Relates a scanner to the user's project: whose copy of it runs, and which files it is given."""

import filecmp
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import first_few
from pytest_skillbench.scanners.locate import PYTHON_NAME, Build, node_field
from pytest_skillbench.scanners.sources import (
    CoveredPath,
    Sources,
    is_installed,
    is_our_output,
    name_of,
)

LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pixi.lock", "pylock.toml"),
    *("requirements.txt", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
    *("deno.lock", "Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock"),
)
_SYSTEM_FOLDERS = ("/dev/shm", "/etc", "/proc", "/run", "/sys", "/tmp", "/usr/bin", "/var/tmp")
# These choose the libraries of the program that they start.
_PACKAGE_RUNNER = re.compile(
    "uv|poetry|pdm|pipenv|hatch|pixi|np[mx]|pnpm|yarn|bunx?|deno|cargo|go|bundle|make|just"
)
# An option or a variable whose file the scanner writes, or logs in with.
_NAMES_NO_INPUT = re.compile(
    r"^-o$|(^|[-_])(out|output|logs?|report|cache|te?mp|work|key|token|secret|credentials?|env)"
    r"([-_]?(file|dir|folder|path|to))?$",
    re.IGNORECASE,
)


def lock_files(build: Build, rootdir: Path) -> Iterator[Path]:
    """The project's lock files, for a scanner whose installed libraries cannot be seen."""
    runners = [it.path for it in build.code if _PACKAGE_RUNNER.fullmatch(it.path.name)]
    for program in (*build.launchers, *runners):
        for folder in (rootdir, *(it for it in program.parents if rootdir in it.parents)):
            yield from (folder / name for name in LOCK_FILES if os.path.isfile(folder / name))


def given_files(arguments: Sequence[str], rootdir: Path) -> Iterator[Path]:
    """The files and folders that arguments name, as in ``--rules FILE`` or ``RULES=FILE``."""
    shared = (rootdir, Path.home(), tempfile.gettempdir(), *_SYSTEM_FOLDERS)
    wide = [Path(it).resolve() for it in shared]
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, value = argument.partition("=")
        if not equals or " " in option:
            option, value = before if before.startswith("-") else "", argument
        if _NAMES_NO_INPUT.search(option):
            continue
        # It may be a list of files, or a command line for a shell.
        for word in sorted({value, *re.split(r"""[\s,:;='"]+""", value)} - {""}):
            word = os.path.expanduser(word)
            is_pattern = "*" in word and "/" in word.partition("*")[0].lstrip("/")
            names = glob.glob(word, root_dir=rootdir, recursive=True) if is_pattern else [word]
            for path in (rootdir / name for name in sorted(names)):
                if os.path.isdir(path):
                    if not any(it.is_relative_to(path.resolve()) for it in wide):
                        yield path
                elif (
                    os.path.isfile(path) and path.suffix != ".log" and not is_our_output(str(path))
                ):
                    yield path


def uncovered_digests(paths: Sequence[Path], covered: Sources, rootdir: Path) -> dict[str, str]:
    """The digests, by name, of those of ``paths`` that hold a file which ``covered`` lacks.

    They are read once, and are not checked during a run, since the scanner may write one of them.
    """
    digests: dict[str, str] = {}
    known = covered.files if paths else set()
    for path in paths:
        if os.path.realpath(path) not in known and not PYTHON_NAME.fullmatch(path.name):
            sources = Sources([CoveredPath(name_of(path, rootdir), path, shared=True)])
            for name, digest in () if sources.files <= known else sources.digests.items():
                while digests.get(name, digest) != digest:  # two files of one name
                    name += "'"
                digests[name] = digest
    return digests


def refuse_other_copy(build: Build, watch: Sequence[CoveredPath], rootdir: Path) -> None:
    """Refuses other code than the project holds, whose scans would be filed under its commit.

    A copy elsewhere that ``watch`` names is meant.
    """
    top = checkout_of(rootdir.resolve()) or rootdir.resolve()
    meant = [path for it in watch if not top.is_relative_to(path := it.path.resolve())]
    for source in build.code:
        running = source.path.resolve()
        if any(map(running.is_relative_to, (*meant, Path(__file__).resolve().parent))):
            continue
        for own in _counterparts(source, rootdir.resolve(), top):
            names = _differing(running, own)
            # A script reads what lies beside it, so the same bytes elsewhere are not the same.
            if names or (running.is_file() and not source.shared and not is_installed(running)):
                how = f", which differs in {first_few(names, 2)}" if names else ""
                remedy = "Start the project's copy, by its path from the rootdir"
                if own.suffix == ".py" or (own / "__init__.py").is_file():
                    remedy = (
                        f"Install the project with pip install -e, or set PYTHONPATH={own.parent}"
                    )
                raise SetupError(
                    f"this project holds its source, in {own}, and another copy would run: "
                    f"{running}{how}. {remedy}. If you mean to measure the other copy, add its "
                    "path to watch."
                )


def checkout_of(path: Path) -> Path | None:
    return next((it for it in (path, *path.parents) if os.path.exists(it / ".git")), None)


def _counterparts(source: CoveredPath, rootdir: Path, top: Path) -> Iterator[Path]:
    """The project's own copies of this code, unless it is the project's."""
    running = source.path.resolve()
    installed = is_installed(running)
    checkout = None if installed else checkout_of(running)
    if running.is_relative_to(top) and checkout in (None, top) and not installed:
        return
    places = [top / running.relative_to(checkout)] if checkout else []
    if name := node_field(running, "name"):
        places = [it for it in (*places, rootdir, top) if node_field(it, "name") == name]
    elif running.is_dir() or running.suffix == ".py" or source.launcher:
        usual = ("", "src", "lib", *(("bin", "scripts") if source.launcher else ()))
        folders = [it / inner for it in (rootdir, top) for inner in usual]
        folders += (*top.glob("[!.]*/src"), *top.glob("packages/*/src"))
        # A folder that holds another checkout is not this project's.
        places += [it / running.name for it in folders if checkout_of(it) in (None, top)]
        mark = "__init__.py" if os.path.isfile(running / "__init__.py") else "*.py"
        places = [it for it in places if os.path.isfile(it) or any(it.glob(mark))]
    yield from (it for it in places if os.path.exists(it) and it.is_dir() == running.is_dir())


def _differing(running: Path, own: Path) -> list[str]:
    """The files in which two copies differ, but for those that a build adds or leaves out."""
    theirs = Sources([CoveredPath(running.name, running, shared=True)]).digests
    if node_field(running, "name"):  # the project holds much else
        inner = (name.partition("/")[2] for name in theirs)
        files = [it for it in inner if "node_modules/" not in it and (own / it).is_file()]
        return [it for it in files if not filecmp.cmp(running / it, own / it, shallow=False)]
    if running.is_file():
        return [] if filecmp.cmp(running, own, shallow=False) else [running.name]
    ours = Sources([CoveredPath(running.name, own, shared=True)]).digests
    kinds = {Path(it).suffix for it in theirs} & {Path(it).suffix for it in ours} - {"", ".md"}

    def differs(name: str) -> bool:
        if name in theirs and name in ours:
            inner = name.partition("/")[2]  # an installer may change the executable bit
            return not filecmp.cmp(running / inner, own / inner, shallow=False)
        unpaired = "/_[^/]*/" if name in theirs else "/tests?/"  # as in _bin and _vendor
        return Path(name).suffix in kinds and not re.search(unpaired, name)

    names = {name for name, _ in theirs.items() ^ ours.items()}
    return sorted(it for it in names if not it.endswith("/_version.py") and differs(it))
