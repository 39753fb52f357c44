"""Finds the code that a scanner runs, and its version, without starting a scan."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable, shortened
from pytest_skillbench.scanners.process import BOOT
from pytest_skillbench.scanners.reader import COLOUR, dig, last_lines, text
from pytest_skillbench.scanners.sources import CoveredPath, file_start, name_of

_PROBE_SECONDS = 60
_VERSION = re.compile(r"\b(?:v(?=\d))?(\d+\.\d.*)")
PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*t?")
NODE_SCRIPTS = (".js", ".mjs", ".cjs", ".ts")
SCRIPTS = (".py", ".sh", ".rb", ".pl", *NODE_SCRIPTS)
# These start the program that their arguments name.
_WRAPPERS = ("env", "nice", "nohup", "stdbuf", "timeout")
# Where the interpreter's path is long or has a space, an installer puts it on the second line.
_SECOND_LINE = re.compile(r"""#!/bin/sh\n'''exec' ['"]?(/.+?)['"]? "\$0""")
# The last line of a shim: pnpm's and npm's name the script, and pyenv's and asdf's their manager.
_NODE_SHIM = re.compile(r'^\s*exec .*"\$basedir/([^"]+)" +"\$@"', re.MULTILINE)
_MANAGER_SHIM = re.compile(r'^exec "?([^"\n]*?(?:env|asdf))"? exec \S+ "\$@"', re.MULTILINE)


class ScannerMissingError(SetupError):
    """The profile is sound, and its scanner is not installed."""


@dataclass(frozen=True)
class Build:
    """A scanner as it is installed or checked out."""

    python: str = sys.executable
    python_version: str | None = None
    version: str | None = None
    code: tuple[CoveredPath, ...] = ()
    launchers: tuple[Path, ...] = ()
    """Programs that may start other code, which we cannot find."""
    libraries: frozenset[tuple[str, str]] = frozenset()
    """The name and version of each installed library that its code depends on."""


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


def find_program(name: str, rootdir: Path, environment: dict[str, str]) -> str | None:
    """A program's absolute path. Links are kept, since a virtual environment's python is one."""
    if "/" in name:
        return shutil.which(os.path.abspath(rootdir / os.path.expanduser(name)))
    # Our own environment comes last, for a pytest that is run without activating it.
    folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found and os.path.abspath(found)


def find_package(
    package: Package, python: str | None, rootdir: Path, environment: dict[str, str]
) -> Build:
    """Finds an interpreter that has the package, which is the first of the build's ``code``."""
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
        build = _probe(
            candidate, environment, package.search_first, [package.name], [], package.distribution
        )
        if build.code:
            return build
    where = "" if python is None else f" for {python}"
    name = package.distribution or package.name
    raise ScannerMissingError(f"{name} is not installed{where}. {package.remedy}")


def find_command(command: Sequence[str], rootdir: Path, environment: dict[str, str]) -> Build:
    """The program, the scripts among its arguments, and the code behind each of them."""
    code: list[CoveredPath] = []
    launchers: list[Path] = []
    libraries: frozenset[tuple[str, str]] = frozenset()
    python = python_version = version = None
    for path, arguments in _programs(command, rootdir, environment):
        name, real = name_of(path, rootdir), path.resolve()
        if PYTHON_NAME.fullmatch(path.name):
            python, scripts, modules = str(path), [], _modules_named(arguments)
            search_first = [str(rootdir)] if modules else []
        else:
            named = _python_of(real, rootdir, environment)
            code.append(CoveredPath(name, path, interpreter=named or ""))
            python = python if python and path.suffix == ".py" else named
            scripts, modules, search_first = [str(real)], [], [str(real.parent)]
        if python is not None:
            try:
                build = _probe(python, environment, search_first, modules, scripts)
            except ScannerMissingError:  # too old to ask
                launchers.append(path)
            else:
                code += build.code
                libraries |= build.libraries
                python_version = build.python_version
        elif package := _node_package(real, rootdir):
            code.append(CoveredPath(package.name, package, shared=True))
            version = node_field(package, "version")
        elif real.suffix in SCRIPTS or first_lines(real).startswith("#!"):
            launchers.append(path)
        if _is_node_script(real):
            libraries |= _node_libraries(real)
    code = [replace(each, launcher=each.path in launchers) for each in code]
    return Build(sys.executable, python_version, version, tuple(code), tuple(launchers), libraries)


def ask_version(
    command: Sequence[str], rootdir: Path, environment: dict[str, str], secrets: Secrets
) -> str:
    """Runs ``version_command``, and returns the version in its output or else its first line."""
    if (program := find_program(command[0], rootdir, environment)) is None:
        raise ScannerMissingError(f"version_command: there is no program {command[0]!r}.")
    try:
        done = ask_program([program, *command[1:]], environment, rootdir)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(secrets.mask(f"version_command failed: {error}")) from None
    output = secrets.mask(COLOUR.sub("", done.stdout.strip() or done.stderr.strip()))
    if done.returncode or not output:
        problem = f"exited with code {done.returncode}" if done.returncode else "printed nothing"
        errors = shortened(secrets.mask(last_lines(done.stderr)), 300)
        raise SetupError(f"version_command {problem}. It must print a version. {errors}".strip())
    lines = output.splitlines()
    line = next(filter(_VERSION.search, lines), lines[0]).strip()
    # "acme v1.2" is 1.2. Whatever follows the number may tell two builds apart, so it stays.
    number = _VERSION.search(line)
    return shortened(printable(number[1] if number else line), 100)


def git(folder: Path | None, *arguments: str) -> str | None:
    """What git prints, or None if it fails."""
    try:
        asked = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if asked.returncode else os.fsdecode(asked.stdout)


def is_script(path: Path) -> bool:
    """Whether an argument names code. Any other file may be one that the scanner writes."""
    named = path.suffix in (*SCRIPTS, ".jar", ".pyz")
    return os.path.isfile(path) and (named or first_lines(path).startswith(("#!", "\x7fELF")))


def _programs(
    command: Sequence[str], rootdir: Path, environment: dict[str, str]
) -> Iterator[tuple[Path, Sequence[str]]]:
    """Each word that names something to run, with the words after it."""
    expects_program = True
    for index, word in enumerate(command):
        if expects_program and (program := find_program(word, rootdir, environment)):
            path = _behind_shim(Path(program), rootdir, environment)
        elif is_script(rootdir / word):
            path = rootdir / word
        else:
            continue
        expects_program = path.name in _WRAPPERS
        yield path, command[index + 1 :]


def version_manager(shim: Path, rootdir: Path, environment: dict[str, str]) -> str | None:
    """The program, such as pyenv or asdf, that this shim asks which version to start."""
    named = _MANAGER_SHIM.search(first_lines(shim))
    return find_program(named[1], rootdir, environment) if named else None


def _behind_shim(program: Path, rootdir: Path, environment: dict[str, str]) -> Path:
    """What a package manager's shim starts, or else the program itself."""
    real, target = program.resolve(), ""
    if PYTHON_NAME.fullmatch(program.name):  # it is asked where its code is
        return program
    if manager := version_manager(real, rootdir, environment):
        with suppress(OSError, subprocess.TimeoutExpired):
            target = ask_program([manager, "which", real.name], environment, rootdir).stdout.strip()
    elif "\nbasedir=$(dirname " in (head := first_lines(real)) and (
        named := _NODE_SHIM.search(head)
    ):
        target = os.path.normpath(real.parent / named[1])
    return Path(target) if os.path.isfile(target) else program


def _modules_named(arguments: Sequence[str]) -> list[str]:
    """The top-level package of ``python -m``, or those that ``python -c`` imports."""
    found = re.match(
        r"(?:-[XW] \S+ |-[^\scm]+ )*-[bBEIOqsSPu]*([cm]) ?(.*)", " ".join(arguments), re.DOTALL
    )
    if found is None:
        return []
    return re.findall(r"^\w+" if found[1] == "m" else r"(?:\bimport|\bfrom|,) *(\w+)", found[2])


def _is_node_script(path: Path) -> bool:
    return path.suffix in NODE_SCRIPTS or re.match(r"#!.*\bnode\b", first_lines(path)) is not None


def _node_package(script: Path, rootdir: Path) -> Path | None:
    """The npm package that holds a script, unless that is the user's project."""
    if _is_node_script(script):
        for folder in script.parents:
            if rootdir.resolve().is_relative_to(folder):
                break
            if (folder / "package.json").is_file():
                return folder
    return None


def _node_libraries(script: Path) -> set[tuple[str, str]]:
    """The name and version of all that a script's package depends on, as Node would find them."""
    pending = [it for it in script.parents if os.path.isfile(it / "package.json")][:1]
    found: dict[Path, str] = {}
    for package in pending:  # it grows as libraries are found
        declared = (_manifest(package, key) for key in ("dependencies", "optionalDependencies"))
        for name in (name for names in declared if isinstance(names, dict) for name in names):
            places = (folder / "node_modules" / name for folder in (package, *package.parents))
            place = next((it.resolve() for it in places if os.path.isdir(it)), None)
            if place is not None and place not in found:
                found[place] = name
                pending.append(place)
    return {(name, node_field(place, "version") or "") for place, name in found.items()}


def node_field(package: Path, field: str) -> str | None:
    return text(_manifest(package, field))


def _manifest(package: Path, field: str) -> object:
    with suppress(OSError, ValueError):
        return dig(json.loads((package / "package.json").read_bytes()), field)
    return None


def first_lines(path: Path) -> str:
    return os.fsdecode(file_start(path, 4096))


def _python_of(script: Path, rootdir: Path, environment: dict[str, str]) -> str | None:
    """The Python that a script's first lines name."""
    head = first_lines(script)
    if not head.startswith("#!"):
        return None
    if long := _SECOND_LINE.match(head):
        return long[1]
    if head.startswith("#!/bin/sh\n'''exec'"):  # in an environment that can be moved
        return shutil.which(str(script.with_name("python")))
    words = head[2:].partition("\n")[0].split()
    named = next((word for word in words if PYTHON_NAME.fullmatch(os.path.basename(word))), None)
    return named and find_program(named, rootdir, environment)


def _interpreters_behind(script: str | None) -> Iterator[str]:
    if script is not None and (found := shutil.which(script)):
        path = _behind_shim(Path(found), Path.cwd(), dict(os.environ)).resolve()
        named = _python_of(path, path.parent, dict(os.environ))
        if python := named or shutil.which(str(path.with_name("python"))):
            yield python


def ask_program(
    command: Sequence[str], environment: dict[str, str], folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a short command for its output. Raises OSError or TimeoutExpired."""
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment,
        cwd=folder,
        timeout=_PROBE_SECONDS,
    )


def _probe(
    python: str,
    environment: dict[str, str],
    search_first: Sequence[str],
    modules: Sequence[str],
    scripts: Sequence[str],
    distribution: str = "",
) -> Build:
    question = {
        "search_first": search_first,
        "modules": modules,
        "scripts": scripts,
        "distribution": distribution,
    }
    try:
        done = ask_program([python, BOOT, "probe", json.dumps(question)], environment)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ScannerMissingError(f"Cannot run {python}: {error}. Check the path.") from None
    try:
        found = json.loads(last_lines(done.stdout, 1))
        paths = [Path(path) for paths in found["paths"].values() for path in paths]
        version = tuple(found["python"])
    except (ValueError, LookupError, TypeError):
        paths, version = [], ()
    if version < (3, 9):
        raise ScannerMissingError(
            f"{python} is not a working Python 3.9 or later. {last_lines(done.stderr, 1)}".strip()
        )
    libraries = frozenset(found["libraries"].items())
    code = tuple(CoveredPath(path.name, path, shared=True) for path in paths)
    return Build(python, ".".join(map(str, version)), found["version"], code, (), libraries)
