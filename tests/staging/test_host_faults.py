"""What goes wrong on the host is never the unit's fault, and never outlasts the run."""

import os
import resource
import shutil
import tempfile
from contextlib import contextmanager, suppress

import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.unit import Archive, Folder, Inline
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.staging.copy import staged, sweep_abandoned, workspace
from pytest_skillbench.staging.listing import open_tree
from support.corpora import write_files, write_zip

FILES = {"SKILL.md": "a", "docs/b": "b"}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@contextmanager
def descriptors_left(count):
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def copy(content, scratch):
    with open_tree(content) as tree, staged(tree, scratch):
        pass


def nest(folder, depth=1100):
    """With no path too long for the system, and no recursion."""
    (folder / "deep").mkdir()
    for _ in range(depth):
        (folder / "outer").mkdir()
        (folder / "deep").rename(folder / "outer/deep")
        (folder / "outer").rename(folder / "deep")


@pytest.mark.parametrize("left", [0, 1])
def test_no_file_descriptors_stop_staging(tmp_path, temporary, left):
    write_zip(tmp_path / "a.zip", FILES)
    for content in (Folder(str(write_files(tmp_path / "a", FILES))), Archive(f"{tmp_path}/a.zip")):
        stopped = pytest.raises(RunStoppedError, match="Raise ulimit -n")
        with workspace() as scratch, stopped, descriptors_left(left):
            copy(content, scratch)
    assert not list(temporary.iterdir())


def test_no_file_descriptors_stop_the_survey(tmp_path):
    corpus = load_corpus(str(write_files(tmp_path / "c", {"benign/a/SKILL.md": "a"})), tmp_path)
    with pytest.raises(SetupError, match="Raise ulimit -n"), descriptors_left(0):
        survey(corpus, corpus.units)


def test_a_vanished_workspace_stops_staging():
    with workspace() as scratch:
        shutil.rmtree(scratch)
        with pytest.raises(RunStoppedError, match="Something removed"):
            copy(Inline(FILES), scratch)


def test_deep_folders_go_from_a_copy_from_a_workspace_and_from_an_abandoned_one(temporary):
    with workspace() as scratch:
        with open_tree(Inline(FILES)) as tree, staged(tree, scratch) as unit:
            nest(unit.path)
        assert [path.name for path in scratch.iterdir()] == [".owner"]
        nest(scratch)
    nest(write_files(temporary / "skb-dead", {".owner": ""}))
    sweep_abandoned()
    assert not list(temporary.iterdir())
