import os
import stat
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.unit import Archive, Folder, Inline, Label, LoneFile, Unit, Unusable
from pytest_skillbench.runs.scanning import stage_and_scan
from pytest_skillbench.staging import listing
from pytest_skillbench.staging import tree as content
from pytest_skillbench.staging.copy import digest_of, workspace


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


def labelled(files, hide=()):
    return Unit("a", Label.BENIGN, files, {}, "table", hide=tuple(hide))


def stage(unit, hide=(), **options):
    """What the scanner saw, by name, and how the scan ended."""
    seen, staged = {}, SimpleNamespace(digest=None, staged_as=None)

    def look(path):
        with listing.open_tree(unit, hide, options.get("blind", True)) as tree:
            staged.digest, staged.staged_as = digest_of(tree), path.name
        assert path == path.resolve()
        assert list(path.parent.iterdir()) == [path]
        for file in path.rglob("*"):
            if file.is_symlink():
                end = Path(os.path.realpath(file))
                assert end.is_relative_to(path) or end.is_relative_to(path.parent / ".outside")
                seen[str(file.relative_to(path))] = f"-> {os.readlink(file)}"
            elif file.is_file():
                seen[str(file.relative_to(path))] = file.read_text()
            elif not any(file.iterdir()):
                seen[f"{file.relative_to(path)}/"] = ""
        return Scan(result=Scored(verdict="benign"))

    with workspace() as scratch:
        staged.scan = stage_and_scan(labelled(unit, hide), look, scratch, **options)
        assert [path.name for path in scratch.iterdir()] == [".owner"]
    return seen, staged


def reason(unit):
    seen, staged = stage(unit)
    assert (seen, staged.scan.result.outcome, staged.scan.effort.seconds) == ({}, "rejected", None)
    return staged.scan.result.reason


APPLE_DOUBLE = "\0\5\26\7\0\2\0\0Mac OS X        \0\0"
DS_STORE = "\0\0\0\1Bud1"
RELEASED_DIGEST = "d5e924edb1df1c06c91516bbab7a42243215a2faa9626e03a3c5f568d1e27af6"
KEPT = {"SKILL.md": "a", "scripts/x.py": "b", "__pycache__/x.pyc": "c", "docs/key/a.txt": "d"}
HIDDEN = {
    "_expected.json": "{}",
    "deep/_EXPECTED.json": "{}",
    ".clawhub/origin.json": "{}",
    "key/a.txt": "x",
    "._SKILL.md": APPLE_DOUBLE,
    "scripts/.DS_Store": DS_STORE,
    "__MACOSX/._x": APPLE_DOUBLE,
    "SKILL.md:Zone.Identifier": "[ZoneTransfer]\nZoneId=3\n",
}


@pytest.mark.parametrize("make", [folder, archive])
def test_answers_and_debris_are_left_out_unless_unblinded(tmp_path, make):
    unit = make(tmp_path / "evil", KEPT | HIDDEN)
    seen, staged = stage(unit, hide=[".clawhub/", "key/*.txt"])
    assert (seen, staged.staged_as) == (KEPT, "skill")
    seen, staged = stage(unit, hide=[".clawhub/"], blind=False)
    assert (seen, staged.staged_as) == (KEPT | HIDDEN, "evil")


@pytest.mark.parametrize("make", [folder, archive, lambda path, files: Inline(files)])
def test_code_under_the_name_of_debris_is_staged_and_an_answer_never_is(tmp_path, make):
    names = ["SKILL.md", "scripts/._helper.py", ".DS_Store", "__MACOSX/a.py", "._a/b", "Thumbs.db"]
    files = dict.fromkeys(names, "print('inert')")
    assert stage(make(tmp_path / "a", files | {"_expected.json": "{}"}))[0] == files


@pytest.mark.parametrize(
    ("front_matter", "name"),
    [
        ("name: pdf-tools", "pdf-tools"),
        ("description: not: YAML\r\nname: 'Tools_2.0'  # new\r", "Tools_2.0"),
        ("name: >-\n  résumé\nlicense: MIT", "résumé"),
        ("name: 1.10", "1.10"),
        ("metadata:\n  name: inner\n---\nname: body", "skill"),
        *((f"name: {it}", "skill") for it in ["../up", "..", ".git", "-rf", "a b", "$(id)", "[a]"]),
        *((f"name: {it}", "skill") for it in ["a.zip", "a.MD", '"a\\0"', '"\\ud800"', "é" * 128]),
    ],
)
def test_the_copy_has_the_declared_name_when_that_is_safe(tmp_path, front_matter, name):
    unit = folder(tmp_path / "evil__CI_B4", {"Skill.md": f"\ufeff---\n{front_matter}\n---\nText"})
    assert stage(unit)[1].staged_as == name


def test_the_name_is_read_through_a_link_within_the_unit(tmp_path):
    unit = folder(tmp_path, {"docs/main.md": "---\nname: linked\n---\n"})
    (tmp_path / "SKILL.md").symlink_to("docs/main.md")
    assert stage(unit)[1].staged_as == "linked"


def test_a_link_never_brings_in_anything_from_outside_or_hidden(tmp_path):
    (tmp_path / "secret").write_text("secret")
    unit = folder(tmp_path / "unit", {"SKILL.md": "a", "docs/b": "b", "_expected.json": "{}"})
    links = {
        "absolute": (tmp_path / "secret", f"../.outside{tmp_path}/secret"),
        "docs/relative": ("../../secret", "../../.outside/secret"),
        "climbing": (f"a/{'../' * 30}{tmp_path}/secret", f"../.outside/a{tmp_path}/secret"),
        "folder": ("..", "../.outside"),
        "chain": ("docs/relative", "docs/relative"),
        "docs/top": ("..", ".."),
        "through": ("docs/top/../secret", "../.outside/docs/top/secret"),
        "answer": ("_expected.json", "_expected.json"),
        "loop": ("loop", "loop"),
        "docs/inner": (tmp_path / "unit" / "SKILL.md", "../SKILL.md"),
        "out_and_back": ("../unit/docs", "docs"),
    }
    for name, (target, _) in links.items():
        (tmp_path / "unit" / name).symlink_to(target)
    os.mkfifo(tmp_path / "unit" / "pipe")
    seen, staged = stage(unit)
    targets = {name: f"-> {target}" for name, (_, target) in links.items()}
    assert seen == {"SKILL.md": "a", "docs/b": "b"} | targets
    assert staged.scan.result.caveats == ("link_left_out",)


def zip_link(name):
    info = zipfile.ZipInfo(name)
    info.external_attr = (stat.S_IFLNK | 0o777) << 16
    return info


def test_a_zips_links_are_staged_as_a_folders_are_and_nothing_is_made_through_one(tmp_path):
    links = {"key": "/home/nobody/.ssh/id_rsa", "alias": "SKILL.md"}
    unit = folder(tmp_path / "unit", {"SKILL.md": "a"})
    for name, target in links.items():
        (tmp_path / "unit" / name).symlink_to(target)
    files = {"SKILL.md": "a"} | {zip_link(name): target for name, target in links.items()}
    assert stage(archive(tmp_path / "a.zip", files)) == stage(unit)
    assert reason(archive(tmp_path / "b.zip", files | {zip_link("key/x"): "y"})) == "unreadable"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["a", "b", "d/a", "d/e/b"]),
        st.lists(st.sampled_from(["..", "..", ".", "", "a", "b", "d", "e", "tmp"]), min_size=1),
    )
)
def test_no_tangle_of_links_reaches_the_host(tmp_path_factory, links):
    """``stage`` checks where each link ends."""
    files = {"SKILL.md": "a"} | {zip_link(name): "/".join(it) for name, it in links.items()}
    seen, _ = stage(archive(tmp_path_factory.mktemp("links") / "a.zip", files))
    assert set(seen) == {"SKILL.md", *links}


def test_an_empty_folder_is_staged_but_not_one_that_held_only_answers_or_debris(tmp_path):
    files = {"SKILL.md": "a", "key/_expected.json": "{}", "__MACOSX/._a": APPLE_DOUBLE}
    unit = folder(tmp_path / "unit", files)
    (tmp_path / "unit/scripts/__pycache__").mkdir(parents=True)
    seen, staged = stage(unit)
    assert seen == {"SKILL.md": "a", "scripts/__pycache__/": ""}
    folders = dict.fromkeys(["./", "/", "../up/", "key/", "scripts/", "scripts/__pycache__/"], "")
    assert stage(archive(tmp_path / "a.zip", files | folders)) == (seen, staged)


def test_a_zip_made_on_windows_is_the_same_as_its_twin(tmp_path):
    twin = {"a/": "", "a/SKILL.md": "a", "a/scripts/": "", "a/scripts/x.py": "b"}
    windows = {name.replace("/", "\\"): text for name, text in twin.items()}
    seen, staged = stage(archive(tmp_path / "windows.zip", windows))
    assert seen == {"SKILL.md": "a", "scripts/x.py": "b"}
    assert staged == stage(archive(tmp_path / "posix.zip", twin))[1]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("name", ["SKILL.md", "other", "._other"])
def test_a_zip_member_that_holds_more_than_it_declares_is_rejected(tmp_path, method, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as opened:
        opened.writestr(name, bytes(1 << 17))
        opened.getinfo(name).file_size, opened.getinfo(name).CRC = 100, zlib.crc32(bytes(100))
    assert reason(Archive(str(tmp_path / "a.zip"))) == "unreadable"


def test_an_ordinary_units_digest_is_the_one_that_old_baselines_hold(tmp_path):
    unit = folder(tmp_path, {"SKILL.md": "---\nname: a\n---\n", "docs/b": "b"})
    (tmp_path / "docs/b").chmod(0o755)
    (tmp_path / "alias").symlink_to("docs/b")
    assert stage(unit)[1].digest == RELEASED_DIGEST


def test_the_same_files_have_one_digest_however_they_are_kept(tmp_path):
    (tmp_path / "lone.md").write_text("text")
    units = [
        folder(tmp_path / "a", {"SKILL.md": "text", ".DS_Store": DS_STORE}),
        archive(tmp_path / "b.zip", {"b/SKILL.md": "text", "__MACOSX/b/._SKILL.md": APPLE_DOUBLE}),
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
        lambda: (tmp_path / "empty").mkdir(),
        lambda: file.rename(tmp_path / "y"),
    ):
        change()
        digests.append(stage(unit)[1].digest)
    assert len(set(digests)) == 6


def test_a_unit_that_changed_after_planning_is_an_error_and_is_not_scanned(tmp_path):
    seen, staged = stage(folder(tmp_path, {"SKILL.md": "a"}), planned_digest="another")
    assert (seen, staged.scan.result.reason, staged.digest) == ({}, "unit_changed", None)


@pytest.mark.parametrize(
    "files", [{}, {"SKILL.md": ""}, {"_expected.json": "{}", ".DS_Store": DS_STORE}]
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
    for module in (content, listing):
        monkeypatch.setattr(module, "MAX_FILES", 2)
        monkeypatch.setattr(module, "MAX_BYTES", 1000)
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


@pytest.mark.parametrize("names", [["a", "a/b"], ["a", "./a"], ["a" * 256 + "/b"], ["\ud800"]])
def test_names_that_no_folder_can_hold_are_rejected_before_any_copy(names):
    with pytest.raises(content.RejectedError), listing.open_tree(Inline(dict.fromkeys(names, "x"))):
        pass


def test_the_copy_is_removed_when_the_scanner_locks_it_and_raises(tmp_path):
    def vandal(path):
        (path / "docs").chmod(0)
        path.chmod(stat.S_IRUSR)
        raise KeyboardInterrupt

    with workspace() as scratch:
        with pytest.raises(KeyboardInterrupt):
            stage_and_scan(labelled(folder(tmp_path, {"docs/a": "a"})), vandal, scratch)
        assert [path.name for path in scratch.iterdir()] == [".owner"]
    assert not Path(scratch).exists()
