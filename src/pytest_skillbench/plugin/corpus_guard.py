"""Keeps pytest from importing anything in a corpus. Real skills ship conftest.py files."""

import glob
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest

# As in the corpora and model packages, whose imports would slow every pytest run.
CACHE_MARKER = ".skillbench-cache"
LABEL_FOLDERS = "malicious malware unsafe suspicious benign normal safe clean"
DATASET_KEYS = (
    "format path source root columns labels main_facets hide allow_upload expected "
    "description url terms citation malicious suspicious benign include corrections holdout "
    "hide_lines skip_submodules unlabelled"
)
_CORPORA = pytest.StashKey[list["_CorpusFolder"]]()
_LINKED_SKILLS = pytest.StashKey[set[str]]()


class _CorpusFolder(NamedTuple):
    folder: Path
    shared: bool
    """The folder may hold the project's own tests too, so only what looks like a sample is out."""
    listed: bool = False
    """It is under a key such as benign or unlabelled, so its skills may be links to anywhere."""


def check_arguments(config: pytest.Config, args: list[str]) -> None:
    """Refuses a start from which pytest would load a corpus's conftest.py.

    pytest asks no plugin about its first conftest files, so this runs before it loads them.
    """
    # Undocumented, and the only parsed arguments that there are this early.
    known, here = config.known_args_namespace, config.invocation_params.dir
    _check_spaced_values(config, args)
    typed = [str(arg).partition("::")[0] for arg in known.file_or_dir if arg]
    benchmarking = known.skillbench is not None or known.skillbench_resume is not None
    for word in typed if benchmarking else ():
        if word != "skillbench" and not word.startswith("-"):
            raise pytest.UsageError(
                f"--skillbench collects only the benchmark, so {word} would be ignored. Leave it "
                "out, and choose units with -k, -m, --skillbench-targets or their node ids."
            )
    starts = [here / path for path in typed or _test_paths(config) if os.path.exists(here / path)]
    for start in starts or [here]:
        # pytest also loads the conftest.py of each test* folder at a start, and of all above it.
        folders = [start, *start.parents, *(start.glob("test*") if start.is_dir() else ())]
        loaded = [folder for folder in folders if os.path.exists(folder / "conftest.py")]
        for path in loaded if benchmarking else [start, *loaded]:
            if any(holds_samples(folder, config) for folder in (path, *path.parents)):
                raise pytest.UsageError(
                    f"{path} is part of a corpus, and pytest would run the code in it. Start "
                    "pytest outside the corpus, and keep testpaths out of it. To scan the corpus, "
                    "run pytest --skillbench=NAME."
                )


def holds_samples(path: Path, config: pytest.Config) -> bool:
    if os.path.exists(path / CACHE_MARKER):
        return True
    if _CORPORA not in config.stash:
        config.stash[_CORPORA] = list(_known_corpora(config))
    if not config.stash[_CORPORA]:
        return False
    path = Path(os.path.realpath(path))
    return _is_linked_skill(path, config) or any(
        path.is_relative_to(corpus.folder)
        and (not corpus.shared or _is_sample(path, corpus.folder))
        for corpus in config.stash[_CORPORA]
    )


def _is_linked_skill(path: Path, config: pytest.Config) -> bool:
    """True if a listed folder links to this skill. The search is slow, so it waits for a skill."""
    listed = [corpus.folder for corpus in config.stash[_CORPORA] if corpus.listed]
    if not listed or not _holds(path, "skill.md") or _holds_own_tests(path, config):
        return False
    if _LINKED_SKILLS not in config.stash:
        from pytest_skillbench.corpora.skill_search import SkillSearch

        found = [(it, *SkillSearch(it)) for it in listed]
        config.stash[_LINKED_SKILLS] = {os.path.realpath(it) for each in found for it in each}
    return str(path) in config.stash[_LINKED_SKILLS]


def _check_spaced_values(config: pytest.Config, args: list[str]) -> None:
    """Refuses ``--skillbench PATH``, where pytest would take PATH for a folder of tests."""
    here = config.invocation_params.dir
    for option, value in pairwise(args):
        if not option.startswith("--skillbench") or "=" in option:
            continue
        if value in config.known_args_namespace.file_or_dir or not os.path.exists(here / value):
            continue
        if option == "--skillbench" or not here.is_relative_to(config.rootpath):
            raise pytest.UsageError(
                f"Write {option}={value}, with = and no space. After a space, pytest takes the "
                "path for a folder of tests, and reads its ini file before any plugin can object."
            )


def _test_paths(config: pytest.Config) -> list[str]:
    if config.invocation_params.dir != config.rootpath:
        return []
    patterns = config.getini("testpaths")
    return [
        path for it in patterns for path in glob.glob(it, root_dir=config.rootpath, recursive=True)
    ]


def _is_sample(path: Path, corpus: Path) -> bool:
    is_label_folder = path.parent == corpus and path.name.strip().lower() in LABEL_FOLDERS.split()
    return is_label_folder or (path != corpus and _holds(path, "skill.md", "_expected.json"))


def _holds(folder: Path, *names: str) -> bool:
    try:
        return any(name.lower() in names for name in os.listdir(folder))
    except OSError:
        return False


def _known_corpora(config: pytest.Config) -> Iterator[_CorpusFolder]:
    here = config.invocation_params.dir
    if typed := config.known_args_namespace.skillbench:
        for spec in {typed, *filter(str.strip, typed.split(","))}:  # it may be a list
            yield from _corpus_at(here, spec, config, ours=True)
    # A path on the command line can move the rootdir, so the current folder counts too.
    for folder in {config.rootpath, here}:
        for entry in _dataset_entries(folder / "datasets.toml"):
            ours = entry.keys() <= set(DATASET_KEYS.split())  # the file may be another tool's
            for key in ("path", "root"):
                yield from _corpus_at(folder, entry.get(key), config, ours=ours)
            for value in map(entry.get, ("malicious", "suspicious", "benign", "unlabelled")):
                for typed in value if isinstance(value, list) else [value]:
                    for corpus in _corpus_at(folder, typed, config, ours=ours):
                        yield corpus._replace(listed=True)


def _dataset_entries(file: Path) -> list[dict[str, object]]:
    if not os.path.isfile(file):
        return []
    from pytest_skillbench.model.errors import SetupError
    from pytest_skillbench.model.files import read_toml

    try:
        datasets = read_toml(file).get("datasets")
    except SetupError as error:
        message = f"{error} Until it is mended, pytest cannot tell corpora from tests."
        raise pytest.UsageError(message) from None
    entries = datasets.values() if isinstance(datasets, dict) else ()
    return [entry for entry in entries if isinstance(entry, dict)]


def _corpus_at(
    base: Path, typed: object, config: pytest.Config, *, ours: bool
) -> Iterator[_CorpusFolder]:
    if not isinstance(typed, str) or "\0" in typed:
        return
    path = Path(os.path.realpath(base / os.path.expanduser(typed.strip().replace("\\", "/"))))
    folder = path.parent if os.path.isfile(path) else path
    yield _CorpusFolder(folder, not ours or _holds_own_tests(folder, config))


def _holds_own_tests(folder: Path, config: pytest.Config) -> bool:
    own = (config.rootpath / name for name in (".", "test", "tests"))
    return any(it.resolve().is_relative_to(folder) for it in own)
