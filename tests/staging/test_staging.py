import os
import stat
import zipfile
from pathlib import Path

import pytest

from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.unit import Archive, Folder, Inline, LoneFile, Unusable
from pytest_skillbench.runs.scanning import scan_unit
from pytest_skillbench.staging import tree as content
from pytest_skillbench.staging.workspace import workspace


def folder(path, files):
    path.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    return Folder(str(path))


def archive(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, text in files.items():
            opened.writestr(name, text)
    return Archive(str(path))


def stage(unit, **options):
    """What the scanner saw, by name, and how the scan ended."""
    seen = {}

    def look(path):
        assert path == path.resolve()
        for file in path.rglob("*"):
            if file.is_symlink():
                seen[str(file.relative_to(path))] = f"-> {os.readlink(file)}"
            elif file.is_file():
                seen[str(file.relative_to(path))] = file.read_text()
        return Scan(result=Scored(verdict="benign"))

    with workspace() as scratch:
        staged = scan_unit(unit, look, scratch, **options)
        assert [path.name for path in scratch.iterdir()] == [".owner"]
    return seen, staged


def reason(unit):
    seen, staged = stage(unit)
    assert (seen, staged.scan.result.outcome, staged.scan.effort.seconds) == ({}, "rejected", None)
    return staged.scan.result.reason


KEPT = {"SKILL.md": "a", "scripts/x.py": "b", "__pycache__/x.pyc": "c", "docs/key/a.txt": "d"}
HIDDEN = {
    "_expected.json": "{}",
    "deep/_EXPECTED.json": "{}",
    ".clawhub/origin.json": "{}",
    "key/a.txt": "x",
    "._SKILL.md": "x",
    "scripts/.DS_Store": "x",
    "__MACOSX/x": "x",
    "SKILL.md:Zone.Identifier": "x",
}


@pytest.mark.parametrize("make", [folder, archive])
def test_answers_and_debris_are_left_out_unless_unblinded(tmp_path, make):
    unit = make(tmp_path / "evil", KEPT | HIDDEN)
    seen, staged = stage(unit, hide=[".clawhub/", "key/*.txt"])
    assert (seen, staged.staged_as) == (KEPT, "skill")
    seen, staged = stage(unit, hide=[".clawhub/"], blind=False)
    assert (seen, staged.staged_as) == (KEPT | HIDDEN, "evil")


def test_a_link_never_brings_in_anything_from_outside_or_hidden(tmp_path):
    (tmp_path / "secret").write_text("secret")
    unit = folder(tmp_path / "unit", {"SKILL.md": "a", "docs/b": "b", "_expected.json": "{}"})
    links = {
        "absolute": tmp_path / "secret",
        "relative": "../secret",
        "folder": "..",
        "chain": "relative",
        "answer": "_expected.json",
        "loop": "loop",
        "docs/inner": tmp_path / "unit" / "SKILL.md",
        "out_and_back": "../unit/docs",
    }
    for name, target in links.items():
        (tmp_path / "unit" / name).symlink_to(target)
    os.mkfifo(tmp_path / "unit" / "pipe")
    seen, staged = stage(unit)
    assert seen == {
        "SKILL.md": "a",
        "docs/b": "b",
        "docs/inner": "-> ../SKILL.md",
        "out_and_back": "-> docs",
    }
    assert staged.scan.result.caveats == ("link_left_out",)


def test_the_same_files_have_one_digest_however_they_are_kept(tmp_path):
    (tmp_path / "lone.md").write_text("text")
    units = [
        folder(tmp_path / "a", {"SKILL.md": "text", ".DS_Store": "x"}),
        archive(tmp_path / "b.zip", {"b/SKILL.md": "text", "__MACOSX/b/._SKILL.md": "x"}),
        LoneFile(str(tmp_path / "lone.md"), "SKILL.md"),
        Inline({"SKILL.md": "text"}),
    ]
    assert len({stage(unit)[1].digest for unit in units}) == 1


def test_the_digest_follows_names_bytes_links_and_the_executable_bit_but_not_the_umask(tmp_path):
    unit, file = folder(tmp_path, {"SKILL.md": "a", "x": "b"}), tmp_path / "x"
    digests = [stage(unit)[1].digest]
    file.chmod(0o664)
    assert stage(unit)[1].digest == digests[0]
    for change in (
        lambda: file.chmod(0o755),
        lambda: file.write_text("c"),
        lambda: (tmp_path / "link").symlink_to("SKILL.md"),
        lambda: file.rename(tmp_path / "y"),
    ):
        change()
        digests.append(stage(unit)[1].digest)
    assert len(set(digests)) == 5


def test_a_unit_that_changed_after_planning_is_an_error_and_is_not_scanned(tmp_path):
    seen, staged = stage(folder(tmp_path, {"SKILL.md": "a"}), planned_digest="another")
    assert (seen, staged.scan.result.reason, staged.digest) == ({}, "unit_changed", None)


@pytest.mark.parametrize(
    "files", [{}, {"SKILL.md": ""}, {"_expected.json": "{}", ".DS_Store": "x"}]
)
def test_a_unit_with_nothing_to_scan_is_rejected(tmp_path, files):
    assert reason(folder(tmp_path, files)) == "empty"


def test_a_unit_over_the_size_limit_is_rejected_without_being_read(tmp_path):
    unit = folder(tmp_path, {"SKILL.md": "a", "huge": ""})
    os.truncate(tmp_path / "huge", 1 << 40)
    assert reason(unit) == "too_large"


@pytest.mark.parametrize("make", [folder, archive])
def test_the_limits_are_inclusive(tmp_path, monkeypatch, make):
    assert (content.MAX_BYTES, content.MAX_FILES) == (256 * 1024 * 1024, 20_000)
    monkeypatch.setattr(content, "MAX_FILES", 2)
    monkeypatch.setattr(content, "MAX_BYTES", 1000)
    assert len(stage(make(tmp_path / "at", {"a": "x" * 999, "b": "x"}))[0]) == 2
    assert reason(make(tmp_path / "many", dict.fromkeys("abc", "x"))) == "too_many_files"
    assert reason(make(tmp_path / "large", {"a": "x" * 1001})) == "too_large"


def test_what_cannot_be_read_safely_is_rejected(tmp_path):
    (tmp_path / "broken.zip").write_text("not a zip")
    assert reason(Archive(str(tmp_path / "broken.zip"))) == "unreadable"
    assert reason(archive(tmp_path / "clash.zip", {"a": "x", "a/b": "x"})) == "unreadable"
    assert reason(archive(tmp_path / "up.zip", {"a/../../b": "x"})) == "unsafe_path"
    archive(tmp_path / "name.zip", {"é": "x"})
    misnamed = (tmp_path / "name.zip").read_bytes().replace("é".encode(), b"\xff\xff")
    (tmp_path / "name.zip").write_bytes(misnamed)
    assert reason(Archive(str(tmp_path / "name.zip"))) == "unreadable"
    assert reason(Inline({"a/" * 101 + "x": "x"})) == "too_deep"
    assert reason(Inline({"/etc/x": "x"})) == "unsafe_path"
    assert reason(Folder(str(tmp_path / "gone"))) == "missing"
    assert reason(Unusable("no_files", "It has none.")) == "no_files"


def test_the_copy_is_removed_when_the_scanner_locks_it_and_raises(tmp_path):
    def vandal(path):
        (path / "docs").chmod(0)
        path.chmod(stat.S_IRUSR)
        raise KeyboardInterrupt

    with workspace() as scratch:
        with pytest.raises(KeyboardInterrupt):
            scan_unit(folder(tmp_path, {"docs/a": "a"}), vandal, scratch)
        assert [path.name for path in scratch.iterdir()] == [".owner"]
    assert not Path(scratch).exists()
