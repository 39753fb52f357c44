"""Finds the interpreter that has a scanner, without importing the scanner."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.parsing.values import last_lines
from pytest_skillbench.scanners.process import BOOT
from pytest_skillbench.scanners.sources import hash_trees

_PROBE_SECONDS = 60


class ScannerMissingError(SetupError):
    """The profile is sound, and its scanner is not installed."""


@dataclass(frozen=True)
class Build:
    """A scanner as it is installed or checked out."""

    python: str = sys.executable
    python_version: str | None = None
    version: str | None = None
    source_hash: str | None = None


@dataclass(frozen=True)
class Package:
    name: str
    """As it is imported."""
    distribution: str
    """Gives the version. Empty for a module of the user's own."""
    remedy: str
    script: str | None = None
    """A program that it puts on PATH, which leads to its own environment."""
    search_first: tuple[str, ...] = ()
    hashed_suffix: str = ""


def find_program(name: str, rootdir: Path, environment: dict[str, str]) -> str | None:
    """Links stay unresolved: a virtual environment's python is one."""
    if "/" in name:
        return shutil.which(os.path.abspath(rootdir / os.path.expanduser(name)))
    # Our own environment comes last, for a pytest that is run without activating it.
    folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found and os.path.abspath(found)


def find_package(
    package: Package, python: str | None, rootdir: Path, environment: dict[str, str]
) -> Build:
    if python is None:
        candidates = list(_interpreters_behind(package.script))
        # Asking an interpreter takes a tenth of a second, so skip ours where it cannot have it.
        if not candidates or "PYTHONPATH" in environment or importlib.util.find_spec(package.name):
            candidates.insert(0, sys.executable)
    elif chosen := find_program(python, rootdir, environment):
        candidates = [chosen]
    else:
        raise ScannerMissingError(f"python = {python!r} is not a program. Check the path.")
    for candidate in dict.fromkeys(candidates):
        if build := _probe(candidate, package, environment):
            return build
    where = "" if python is None else f" for {python}"
    name = package.distribution or package.name
    raise ScannerMissingError(f"{name} is not installed{where}. {package.remedy}")


def _interpreters_behind(script: str | None) -> Iterator[str]:
    if script is None or (found := shutil.which(script)) is None:
        return
    path = Path(found).resolve()
    with path.open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    named = first[2:].split() if first.startswith("#!") else []
    # Where the interpreter's path is long or has a space, the script starts with /bin/sh.
    for word in (*named, str(path.with_name("python"))):
        if os.path.basename(word).startswith(("python", "pypy")) and (python := shutil.which(word)):
            yield python
            return


def _probe(python: str, package: Package, environment: dict[str, str]) -> Build | None:
    command = [python, BOOT, "probe", package.name, package.distribution, *package.search_first]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ScannerMissingError(f"Cannot run {python}: {error}. Check the path.") from None
    try:
        found = json.loads(last_lines(done.stdout, 1))
        paths = [Path(path) for path in found["paths"] if os.path.exists(path)]
        version = tuple(found["python"])
    except (ValueError, LookupError, TypeError):
        paths, version = [], ()
    if version < (3, 9):
        raise ScannerMissingError(
            f"{python} is not a working Python 3.9 or later. {last_lines(done.stderr, 1)}".strip()
        )
    if not paths:
        return None
    source_hash = hash_trees(paths, package.hashed_suffix)
    return Build(python, ".".join(map(str, version)), found["version"], source_hash)
