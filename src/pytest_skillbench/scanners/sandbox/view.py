"""Works out which paths a sandbox shows: those that the scanner needs, less the benchmark's own.

A scanner needs the system, its interpreters and packages, and its own code and rules.

Nothing is covered up. A folder that holds something private is not shown at all; its other entries
are, one by one. So a database or a report that appears there later stays out of sight too.
"""

import glob
import json
import os
import re
import stat
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import CACHE_MARKER
from pytest_skillbench.scanners.locate import (
    NODE_SCRIPTS,
    PYTHON_NAME,
    ask_program,
    find_program,
    first_lines,
    version_manager,
)
from pytest_skillbench.scanners.process import BOOT
from pytest_skillbench.scanners.profile import resolve
from pytest_skillbench.scanners.reader import last_lines
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.sources import INSTALLED, CoveredPath, is_our_output

# Bubblewrap takes 9,000 arguments, and a path needs three.
MAX_PATHS = 2000
_MAX_LINKS = 40
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /sys/devices/system/cpu"
# The rest of /etc may hold passwords, such as those of a package index.
_SETTINGS = (
    "alternatives ld.so.* ld-musl-* localtime timezone os-release passwd group hosts nsswitch.conf "
    "protocols services mime.types magic fonts locale.alias ssl/certs ssl/openssl.cnf ssl/cert.pem "
    "pki/tls/certs pki/ca-trust crypto-policies java* python3* perl"
)
# An installation's other entries may be personal, as ~/.cargo/credentials.toml is.
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "share", "ssl", "pyvenv.cfg")
_OF_A_VERSION_MANAGER = "bin lib libexec shims versions version installs plugins pyenv.d"
_PINS = (".python-version", ".node-version", ".ruby-version", ".tool-versions")
# History and caches hold labels, and .env holds keys.
_PERSONAL_NAME = re.compile(r"\.(git|hg|skillbench|pytest_cache|env(\..+|rc)?)|.*\.journals")
_IMPORTABLE = (".py", ".so", ".dist-info", ".egg-info")


@dataclass(frozen=True)
class PrivatePaths:
    """What a scanner must not see, as real paths. They need not exist yet."""

    sealed: frozenset[Path] = frozenset()
    """Neither these nor anything in them: units, label tables, the database."""
    shut: frozenset[Path] = frozenset()
    """Folders of a corpus. A scanner's own files in one are shown if they are named."""


class SandboxView:
    """Collects the paths to show, and turns them into mounts that leave out what is private."""

    def __init__(
        self, private: PrivatePaths, personal: Iterable[Path], temporary: Iterable[Path]
    ) -> None:
        """A ``personal`` folder, such as the project's, is never shown as part of a larger one."""
        self._sealed, self._shut = set(private.sealed), {*private.shut, *temporary}
        self._corpora = private.shut
        self._personal = {real(each) for each in personal}
        self._wanted: set[Path] = set()
        self._links: dict[Path, str] = {}

    def seal(self, path: Path) -> None:
        self._sealed.add(path)

    def is_private(self, path: Path) -> bool:
        path = real(path)
        return path in self._shut or not self._sealed.isdisjoint((path, *path.parents))

    def is_shut_off(self, path: Path, start: Path) -> bool:
        """Whether the way from ``start`` leads into a corpus's folder."""
        start = real(start)
        return any(not start.is_relative_to(it) for it in self._corpora & {*real(path).parents})

    def is_personal(self, path: Path) -> bool:
        """True for the project's folder, the home folder, and any folder above them."""
        return any(each.is_relative_to(real(path)) for each in self._personal)

    def show(self, path: Path) -> None:
        if os.path.exists(path) and not self.is_private(path):
            self._wanted.add(self.follow(path))

    def follow(self, path: Path, depth: int = 0) -> Path:
        """Returns the real path, and notes the links on the way so that they are shown too."""
        here = Path("/")
        for part in path.absolute().parts[1:]:
            here = here.parent if part == ".." else here / part
            if depth < _MAX_LINKS and here.is_symlink():
                self._links[here] = target = os.readlink(here)
                here = self.follow(here.parent / target, depth + 1)
        return here

    def settle(self) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
        """The paths to mount, and the links to make."""
        unseen = self._sealed | self._shut | self._personal
        divided = {
            up for folder in {it.parent for it in unseen} for up in (folder, *folder.parents)
        }
        divided |= self._personal
        wanted = (path for path in self._wanted if not self.is_private(path))
        parts = {part for path in wanted for part in self._parts(path, divided, unseen)}
        shown = sorted(str(path) for path in parts if parts.isdisjoint(path.parents))
        links = [(str(k), v) for k, v in self._links.items() if parts.isdisjoint(k.parents)]
        if len(shown) + len(links) > MAX_PATHS:
            raise SetupError(
                f"the sandbox would show {len(shown) + len(links):,} separate paths, and the limit "
                f"is {MAX_PATHS:,}. In watch, name folders in place of patterns, and keep the "
                "corpus and the database out of them."
            )
        return tuple(shown), tuple(sorted(links))

    def _parts(self, path: Path, divided: set[Path], unseen: set[Path]) -> Iterator[Path]:
        if path not in divided:
            yield path
            return
        for entry in _listed(path):
            if entry in unseen or _is_special(entry):
                continue
            if not entry.is_symlink():
                yield from self._parts(entry, divided, unseen)
            elif not self.is_private(entry):
                self._links[entry] = os.readlink(entry)


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _is_special(path: Path) -> bool:
    """True for a socket, a pipe or a device, and for an entry that has gone."""
    return not (os.path.islink(path) or os.path.isfile(path) or os.path.isdir(path))


class RequiredPaths:
    """Adds to a view all that one scanner needs."""

    def __init__(self, scanner: Scanner, environment: dict[str, str], view: SandboxView) -> None:
        self._scanner, self._environment, self._view = scanner, environment, view
        self._rootdir = scanner.rootdir
        self._met: set[Path] = set()
        self._typed: set[Path] = set()
        self._asked: set[str] = set()
        self._closed: list[Path] = []
        self.user_base: str | None = None

    def gather(self) -> None:
        scanner, view = self._scanner, self._view
        settings = (it for name in _SETTINGS.split() for it in glob.glob(f"/etc/{name}"))
        libraries = self._environment.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        for each in (*_SYSTEM.split(), *settings, os.path.dirname(BOOT)):
            view.show(Path(each))
        for each in filter(os.path.isabs, libraries):
            self._add_optional(Path(each))
        self._add_python(scanner.python)
        for source in scanner.sources.listed if scanner.sources else ():
            self._add_source(source)
        for typed in scanner.profile.sandbox_read:
            if not os.path.exists(path := resolve(typed, self._rootdir)):
                raise SetupError(f"sandbox_read: there is no {path}. Correct it or remove it.")
            self._add_required(path)
        for word in scanner.profile.options(self._rootdir).get("command", ()):
            if program := find_program(word, self._rootdir, self._environment):
                self._add_program(Path(program))
            elif word := word.rpartition("=")[2]:
                self._add_optional(self._rootdir / word)

    def closed_to_others(self) -> list[Path]:
        """The scanner's own files that only their owner or group may read."""
        return [path for path in self._closed if not self._view.is_private(path)]

    def _add_source(self, source: CoveredPath) -> None:
        if source.pattern:
            for name in glob.iglob(
                source.pattern, root_dir=source.path, recursive=True, include_hidden=True
            ):
                if self._view.is_shut_off(path := source.path / name, source.path):
                    continue
                if any(map(_PERSONAL_NAME.fullmatch, Path(name).parent.parts)):
                    continue
                if path.is_symlink():
                    self._add_link(path)
                elif not _PERSONAL_NAME.fullmatch(path.name):
                    self._add_optional(path)
            return
        self._add_required(source.path)
        if source.interpreter:
            self._add_python(source.interpreter)
        if source.path.is_file():
            self._add_program(source.path)

    def _add_required(self, path: Path) -> None:
        """Shows a path that the scanner cannot do without. Raises SetupError if it cannot."""
        if self._view.is_private(path):
            raise SetupError(
                f"it needs {path}, which belongs to a corpus or to the benchmark, so the sandbox "
                "hides it. In watch and sandbox_read, name only the scanner's own files."
            )
        if _is_the_kernels(path):
            raise SetupError(
                f"the sandbox cannot show {path}, which holds devices or processes. In watch and "
                "sandbox_read, name only the scanner's own files."
            )
        self._typed.add(real(path))
        self._add_tree(path)

    def _add_link(self, link: Path) -> None:
        """Shows where a link leads, unless it or its target is personal, as a .env is."""
        target = real(link)
        if not any(_PERSONAL_NAME.fullmatch(each.name) for each in (link, target)):
            if not self._view.is_shut_off(link, link.parent):
                self._add_optional(link)
        elif target not in self._typed and not os.path.isfile(target / "pyvenv.cfg"):
            self._view.seal(target)

    def _add_optional(self, path: Path) -> None:
        if os.path.exists(path) and not (_is_the_kernels(path) or self._view.is_personal(path)):
            self._add_tree(path)

    def _add_tree(self, path: Path) -> None:
        """Shows it, but for whatever of the benchmark's, or the user's secrets, lies in it."""
        self._view.show(path)
        pending = [path := real(path)]
        while pending:
            if (entry := pending.pop()) in self._met or self._view.is_private(entry):
                continue
            self._met.add(entry)
            if entry.is_symlink():
                self._add_link(entry)
            elif not INSTALLED.isdisjoint(entry.parts):
                self._add_node_modules(entry)
            elif _is_personal(entry, named=entry == path):
                self._view.seal(entry)
            elif os.path.isfile(entry / "pyvenv.cfg") and not self._view.is_personal(entry):
                self._add_python(str(entry / "bin/python"))
            else:
                pending += _listed(entry)
                wanted = stat.S_IROTH | (stat.S_IXOTH if entry.is_dir() else 0)
                if entry.stat().st_mode & wanted != wanted and not self._view.is_personal(entry):
                    self._closed.append(entry)

    def _add_node_modules(self, path: Path) -> None:
        """Shows each node_modules and .pnpm above a package, which hold its dependencies."""
        for folder in path.parents:
            if folder.name in ("node_modules", ".pnpm"):
                self._view.show(folder)

    def _add_program(self, path: Path) -> None:
        if self._view.is_private(path):
            return
        self._view.show(path)
        target, runner = real(path), _runner(path)
        if path.parent.name == "shims":  # of pyenv and its kin, which choose a version and start it
            pinned = (self._rootdir, *self._rootdir.parents, Path.home())
            own = (path.parents[1] / name for name in _OF_A_VERSION_MANAGER.split())
            for each in (*own, *(folder / pin for folder in pinned for pin in _PINS)):
                self._view.show(each)
            if manager := version_manager(path, self._rootdir, self._environment):
                self._add_program(Path(manager))
        if PYTHON_NAME.fullmatch(path.name):
            self._add_python(str(path))
        elif runner is not None:
            found = find_program(runner, self._rootdir, self._environment)
            if found and _runner(real(found)) != runner:  # or a shim for it would never end
                self._add_program(Path(found))
        elif target.parent.name == "bin":
            self._add_prefix(target.parents[1])
        if target.suffix in NODE_SCRIPTS or "node" in (runner or ""):
            for folder in target.parents:
                self._view.show(folder / "node_modules")
                self._view.show(folder / "package.json")

    def _add_prefix(self, prefix: Path) -> None:
        is_shared = self._view.is_personal(prefix) or prefix.name == ".local"
        if not is_shared or os.path.isfile(prefix / "pyvenv.cfg"):
            for name in _OF_A_PREFIX:
                self._view.show(prefix / name)

    def _add_python(self, python: str) -> None:
        if python in self._asked:
            return
        self._asked.add(python)
        self._add_program(Path(python))
        try:
            done = ask_program([python, BOOT, "probe"], self._environment, self._rootdir)
            layout = json.loads(last_lines(done.stdout, 1))
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return  # if the scanner needs it, it fails to start and says why
        self._view.show(Path(layout["executable"]))
        self.user_base = self.user_base or layout["user_base"]
        prefixes = [Path(each) for each in layout["prefixes"]]
        for prefix in prefixes:
            self._add_prefix(prefix)
        for entry in map(Path, filter(os.path.isabs, layout["path"])):
            if entry.name in INSTALLED or any(it / "lib" in entry.parents for it in prefixes):
                self._view.show(entry)
            else:
                for each in _importable(entry):
                    self._add_optional(each)
        for each in layout["editable"]:
            self._add_optional(Path(each if os.path.exists(each) else f"{each}.py"))


def _is_the_kernels(path: Path) -> bool:
    path = real(path)
    is_in_memory = path.is_relative_to("/dev/shm")
    return path.parts[1:2] in ((), ("dev",), ("proc",), ("sys",)) and not is_in_memory


def _is_personal(path: Path, *, named: bool) -> bool:
    if not named and _PERSONAL_NAME.fullmatch(path.name):
        return True
    if path.is_dir():
        return os.path.exists(path / CACHE_MARKER)
    # A socket or a pipe would be a way out, even on a read-only mount.
    return not path.is_file() or is_our_output(str(path))


def _listed(folder: Path) -> list[Path]:
    try:
        return [each for each in folder.iterdir() if each.name != "__pycache__"]
    except OSError:  # a file, or a folder that the scanner could not list either
        return []


def _importable(entry: Path) -> Iterator[Path]:
    """The modules in a folder on the import path, which may be a checkout with data in it."""
    if entry.is_file():
        yield entry
    for each in _listed(entry):
        if each.suffix in _IMPORTABLE or os.path.isfile(each / "__init__.py"):
            yield each


def _runner(script: Path) -> str | None:
    """The program that a script's first line names."""
    named = re.match(r"#! *(?:\S*/env +(?:-\S+ +)*)?([^\s\0]+)", first_lines(script))
    return named[1] if named else None
