"""Loads the project's scanner as it is at a commit, and proves that today's has no part in it."""

import filecmp
import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.runs.checkout import Blob, Commit, write_blobs
from pytest_skillbench.runs.confinement import private_paths
from pytest_skillbench.runs.rootdir import find_project, ini_keys
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME
from pytest_skillbench.scanners.host import redirect
from pytest_skillbench.scanners.locate import SCRIPTS, first_lines
from pytest_skillbench.scanners.profile import Redirection
from pytest_skillbench.scanners.project import LOCK_FILES, checkout_of, given_files
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.sandbox.overlay import working_overlay
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.sources import INSTALLED, file_start, is_installed
from pytest_skillbench.scanners.undeclared import mentioned_inputs

_PLUGIN = Path(redirect.__file__).resolve().parents[2]
_VERSION_FILE = "_version.py"
_COMPILED = re.compile(r".*\.(rs|go|c|cc|cpp|java|kt|scala|cs|swift|zig|hs)")
_OF_THE_SYSTEM = ("/bin/", "/usr/bin/", "/nix/store/")
_RUNTIME = re.compile(r"(python|pypy|node|deno|bun|ruby|perl|java|bash|env|uv|cargo|go)[\d.]*")
_CONTAINERS = ("docker", "podman", "nerdctl")
# With -I, -E or -S, Python would not load the hook that watches it.
_WATCHED_PYTHON = re.compile(r"(\S*/env )?(\S*/)?python[\d.]*( -[bBOqsPu]+)*( -[mc] .*| [^-].*)?")
_PLACEHOLDERS = (b"version https://git-lfs.", b"\0GITCRYPT\0")


class BaseCheckout:
    """A commit's files in a temporary ``folder``, without any corpus. ``head`` is today's scanner.

    Installed libraries belong to no commit, so the project's environments are linked in.
    """

    def __init__(self, commit: Commit, head: Scanner, corpus: Corpus, folder: Path) -> None:
        self._commit, self._head, self._corpus, self._folder = commit, head, corpus, folder
        self._tree, self._copy = commit.top, folder / "checkout" / commit.top.name
        self.rootdir = self._moved(head.rootdir.resolve())

    def write(self) -> None:
        try:
            self._write_files()
            self._redirection = self._redirect()
        except OSError as error:
            raise SetupError(f"Cannot check it out: {error}. Make room, or set TMPDIR.") from None

    def inifile(self, todays: Path | None) -> Path | None:
        """pytest's configuration file at the commit. One that git does not track is today's."""
        if todays:
            place = todays.parent.resolve() / todays.name
            if place not in self._tracked:
                return todays
            if (same := self._moved(place)).is_file() and ini_keys(same) is not None:
                return same
        found = find_project(self.rootdir).file
        return found if found and self._has(found) else None

    def load_scanner(self, name: str) -> Scanner:
        """Raises SetupError unless the scanner that would run is the commit's."""
        for problem in self._untracked_inputs():
            raise SetupError(problem)
        base = load_scanner(name, self.rootdir, self._redirection)
        for leaf in base.leaves:
            for problem in (*self._stand_ins(leaf), *self._unprovable_code(leaf)):
                raise SetupError(problem)
            if not self._redirection.overlay and (program := _unwatchable_program(leaf)):
                raise SetupError(f"It starts {program}. {redirect.NEEDS_BUBBLEWRAP}")
        return base

    def _write_files(self) -> None:
        blobs = self._commit.blobs()
        self.rootdir.mkdir(parents=True)
        (self._copy / ".git").touch()  # marks the top, and keeps git from looking further up
        datasets = [it for it in blobs if self._copy / it.name == self.rootdir / FILE_NAME]
        write_blobs(datasets, self._copy, self._link_target)
        left_out = self._corpus_paths(blobs)
        kept = (it for it in blobs if left_out.isdisjoint(_places(self._tree / it.name)))
        write_blobs((it for it in kept if it not in datasets), self._copy, self._link_target)
        for environment in self._environments:
            if not os.path.lexists(link := self._moved(environment)) and link.parent.is_dir():
                link.symlink_to(environment)
        # An installer writes this file, as it does the package's metadata.
        for file in (it for it in self._own_files if it.name == _VERSION_FILE):
            copy = self._moved(file)
            if self._is_ignored(file) and copy.parent.is_dir() and not os.path.lexists(copy):
                shutil.copy(file, copy)
        if (config := self.rootdir / CONFIG_NAME).is_file():
            text = self._moved_in(os.fsdecode(config.read_bytes()))
            config.unlink()  # it may be a link
            config.write_bytes(os.fsencode(text))

    def _corpus_paths(self, blobs: Collection[Blob]) -> set[Path]:
        """Where the tree has corpora today, and where it had them at the commit."""
        private = private_paths(self._head.rootdir, self._corpus)
        sealed, shut = set(private.sealed), set(private.shut)
        with suppress(SetupError):  # then it named none
            former = private_paths(self.rootdir, None).shut
            shut |= {self._tree / it.relative_to(self._copy) for it in former if self._has(it)}
        skills = {self._tree / it.name for it in blobs if it.name.lower().endswith("/skill.md")}
        names = {unit.name for unit in private.sealed}
        sealed |= {it.parent for it in skills if it.parent.name in names and not it.exists()}
        # A corpus's folder may hold the scanner too. Its units are left out all the same.
        own = {*self._own_files, self._head.rootdir.resolve() / CONFIG_NAME}
        needed = {place for it in own if sealed.isdisjoint(_places(it)) for place in _places(it)}
        return sealed | (shut - needed)

    def _link_target(self, name: str, target: str) -> str:
        """Where a link leads from the user's tree, or the checkout's own copy of that."""
        place = Path(os.path.normpath((self._tree / name).parent / target))
        return str(self._moved(place) if place.is_relative_to(self._tree) else place)

    def _redirect(self) -> Redirection:
        """Writes the start-up hook for Python, and moves each variable that names the tree."""
        (hook := self._folder / "python").mkdir()
        kept = self._not_the_projects
        overlay = working_overlay(self._tree, self._copy.resolve(), kept)
        places = str(self._tree), str(self._copy), [*map(str, kept)], bool(overlay)
        (hook / "sitecustomize.py").write_text(f"{inspect.getsource(redirect)}install{places!a}\n")
        given = dict(os.environ)
        given["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
        moved = {name: self._moved_in(value) for name, value in given.items() if name != "HOME"}
        variables = {name: value for name, value in moved.items() if value != given[name]}
        # uv run would otherwise install the checkout into the user's environment.
        return Redirection(
            variables | {"UV_NO_SYNC": "1"}, f"{hook}{os.pathsep}", self._head.rootdir, overlay
        )

    def _untracked_inputs(self) -> Iterator[str]:
        """What today's scanner needs that no commit holds. A new rule file is no such thing."""
        inputs = set(self._own_files)
        for leaf in self._head.leaves:
            inputs |= {it.resolve() for it in given_files(leaf.profile.arguments(), leaf.rootdir)}
            if not leaf.profile.declares_inputs():
                inputs |= mentioned_inputs(leaf).paths
        for path in sorted(filter(self._is_the_projects, inputs - self._tracked)):
            is_built = self._is_ignored(path) or b"\0" in file_start(path)
            if is_built and not self._moved(path).exists():
                name = path.relative_to(self._tree)
                yield f"The scanner uses {name}, which git does not track, as for a build product."

    def _stand_ins(self, base: Scanner) -> Iterator[str]:
        """The files that the base would read in place of the commit's."""
        files = _files_of(base)
        given = {it.resolve() for it in given_files(base.profile.arguments(), base.rootdir)}
        for path in sorted(files | given | mentioned_inputs(base).paths):
            if self._is_the_projects(path):
                yield f"It would use {path}, which is in the working tree."
        for path in sorted(filter(self._has, files | given)):
            if file_start(path, 32).startswith(_PLACEHOLDERS):
                yield f"Git holds only a stand-in for {path.relative_to(self._copy)}."

    def _unprovable_code(self, base: Scanner) -> Iterator[str]:
        """Code from elsewhere that may have been made from today's tree, or have changed too."""
        listed = [it.resolve() for it in _listed(base)]
        command = getattr(base.profile, "command", ())
        is_compiled = any(_COMPILED.fullmatch(it.name) for it in self._tracked)
        for path in (it for it in listed if not (self._has(it) or it.is_relative_to(_PLUGIN))):
            is_common = str(path).startswith(_OF_THE_SYSTEM) or _RUNTIME.fullmatch(path.name)
            is_source = path.is_dir() or path.suffix in SCRIPTS
            if path.name in _CONTAINERS:
                yield f"It runs in a container, whose image {path.name} would not build again."
            elif is_compiled and not is_common and b"\0" in file_start(path):
                yield f"It runs the compiled program {path}, which may be built from today's code."
            elif is_source and not is_installed(path) and (other := checkout_of(path)):
                yield f"Its code is in another repository, {other}. Run pytest there."
        if not any(map(self._has, listed)):
            if command and not base.profile.declares_inputs():
                yield "None of its files is in this repository. If some are, name them in watch."
            for name in LOCK_FILES:
                old, new = self.rootdir / name, self._head.rootdir / name
                if old.is_file() and new.is_file() and not filecmp.cmp(old, new, shallow=False):
                    yield f"It is installed, and {name} has changed, so it may be another version."

    @cached_property
    def _own_files(self) -> set[Path]:
        """The files of today's scanner that are the project's."""
        files = (file for leaf in self._head.leaves for file in _files_of(leaf))
        return set(filter(self._is_the_projects, files))

    @cached_property
    def _tracked(self) -> set[Path]:
        return self._commit.tracked_today()

    @cached_property
    def _ignored(self) -> set[Path]:
        return self._commit.ignored()

    def _is_ignored(self, path: Path) -> bool:
        return not self._ignored.isdisjoint(_places(path))

    @cached_property
    def _environments(self) -> list[Path]:
        """The tree's folders of installed packages, apart from any that leads back into it."""
        used = {self._head.rootdir.resolve(), Path(sys.executable)}
        for leaf in self._head.leaves:
            used |= {Path(leaf.python), *_listed(leaf)}
        folders = {it for path in used for it in _places(path) if it.is_relative_to(self._tree)}
        found = {child for it in folders if it.is_dir() for child in it.iterdir()}
        return sorted(it for it in found if _is_environment(it) and not self._has_workspaces(it))

    def _has_workspaces(self, modules: Path) -> bool:
        """True for a node_modules with links to the project's own packages."""
        if modules.name != "node_modules":
            return False
        targets = (it.resolve() for it in (*modules.glob("[!.]*"), *modules.glob("@*/*")))
        return any(it.is_relative_to(self._tree) and not is_installed(it) for it in targets)

    @cached_property
    def _not_the_projects(self) -> list[Path]:
        places = (*self._environments, _PLUGIN, Path(tempfile.gettempdir()))
        return [it.resolve() for it in places if self._tree in it.resolve().parents]

    def _is_the_projects(self, path: Path) -> bool:
        is_inside = path.is_relative_to(self._tree)
        return is_inside and not any(map(path.is_relative_to, self._not_the_projects))

    def _has(self, path: Path) -> bool:
        return path.is_relative_to(self._copy)

    def _moved(self, path: Path) -> Path:
        return self._copy / path.relative_to(self._tree)

    def _moved_in(self, text: str) -> str:
        """The text, with the checkout in place of the tree at the start of each path."""
        tree = rf"(?<![\w./-]){re.escape(str(self._tree))}(?![\w.-])"
        return re.sub(tree, lambda _: str(self._copy), text)


def _unwatchable_program(base: Scanner) -> str | None:
    """Its command, unless that is a Python process, which the start-up hook can watch."""
    options = base.profile.options(base.rootdir)
    if base.profile.driver != "command" or options.get("host_module"):
        return None
    program, *arguments = map(str, options["command"])
    search = base.profile.environment().get("PATH")
    path = Path(shutil.which(program, path=search) or program)
    first = first_lines(path).partition("\n")[0]
    start = first[2:].split() if first.startswith("#!") else [path.name, *arguments]
    return None if _WATCHED_PYTHON.fullmatch(" ".join(start)) else path.name


def _listed(scanner: Scanner) -> list[Path]:
    return [it.path for it in scanner.sources.listed] if scanner.sources else []


def _files_of(scanner: Scanner) -> set[Path]:
    return set(map(Path, scanner.sources.files if scanner.sources else ()))


def _places(path: Path) -> tuple[Path, ...]:
    return path, *path.parents


def _is_environment(folder: Path) -> bool:
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return folder.name in INSTALLED or any(map(os.path.exists, marks))
