import io
import stat
import struct
import tarfile
import tracemalloc
import zipfile

import pytest

from pytest_skillbench.corpora.download import destination, http
from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.corpora.download.source import Source
from support.hosts import files_in, pinned_file


class Link(str):
    pass


class HardLink(str):
    pass


def zip_of(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            mode = stat.S_IFLNK | 0o777 if isinstance(content, Link) else stat.S_IFREG | 0o4755
            member.external_attr = mode << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return "a.zip", buffer.getvalue()


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o4755
            if isinstance(content, bytes):
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
                continue
            kinds = {Link: tarfile.SYMTYPE, HardLink: tarfile.LNKTYPE}
            member.type, member.linkname = kinds.get(type(content), tarfile.FIFOTYPE), content or ""
            archive.addfile(member)
    return "a.tar.gz", buffer.getvalue()


both_kinds = pytest.mark.parametrize("pack", [zip_of, tar_of])


@pytest.fixture
def served(server):
    def source_of(*files):
        for name, body in files:
            server.serve(f"/{name}", body)
        return Source(url=server.url, files=[pinned_file(*file) for file in files])

    return source_of


@both_kinds
def test_members_take_the_archives_place_and_none_is_executable(pack, served):
    name, body = pack({"x/SKILL.md": b"# X", "x/run.sh": b"exit", "x/a:b é.txt": b""})
    content = fetch("sample", served((f"data/{name}", body)), None)
    assert files_in(content) == {
        "data/x/SKILL.md": b"# X",
        "data/x/run.sh": b"exit",
        "data/x/a:b é.txt": b"",
    }
    assert not (content / "data/x/run.sh").stat().st_mode & 0o7111


def test_a_zip_made_on_windows_keeps_its_folders(served):
    content = fetch("sample", served(zip_of({"x\\": b"", "x\\SKILL.md": b"# X"})), None)
    assert files_in(content) == {"x/SKILL.md": b"# X"}


@both_kinds
def test_a_link_that_stays_inside_is_kept(pack, served):
    content = fetch("sample", served(pack({"x/a": Link("../y/b"), "y/b": b"B"})), None)
    assert (content / "x/a").is_symlink()
    assert (content / "x/a").read_bytes() == b"B"


def test_a_hard_link_becomes_a_copy(served):
    content = fetch("sample", served(tar_of({"a": b"A", "b": HardLink("a")})), None)
    assert files_in(content) == {"a": b"A", "b": b"A"}


@both_kinds
@pytest.mark.parametrize("name", ["../up", "x/../../up", "..\\up", "{outside}/up"])
def test_a_member_that_escapes_is_refused(pack, name, served, refusal, tmp_path):
    source = served(pack({"fine": b"", name.format(outside=tmp_path): b"text"}))
    assert "would be written outside its folder" in refusal(source)
    assert list(tmp_path.iterdir()) == []


@both_kinds
@pytest.mark.parametrize(
    "members",
    [
        {"a": Link("..")},
        {"a": Link("../content/b"), "b": b""},
        {"x/y/top": Link("../.."), "a": Link("x/y/top/..")},
    ],
    ids=["directly", "and back", "through another"],
)
def test_a_link_that_escapes_is_refused(pack, members, served, refusal):
    assert "the link 'a' leads outside" in refusal(served(pack(members)))


@both_kinds
def test_nothing_is_written_through_a_link(pack, served, refusal, tmp_path):
    source = served(pack({"a": Link(tmp_path), "a/file": b"text", "a/link": Link(".")}))
    assert "'a' cannot be created" in refusal(source)
    assert list(tmp_path.iterdir()) == []


def test_a_second_archive_cannot_turn_a_link_outwards(served, refusal):
    source = served(zip_of({"a": Link("x/top/..")}), tar_of({"x/top": Link("..")}))
    assert "the link 'a' leads outside" in refusal(source)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (HardLink("../receipt"), "outside its folder"),
        (HardLink("absent"), "not in the archive"),
        (None, "a device or a pipe"),
    ],
)
def test_other_kinds_of_tar_member_are_refused(member, message, served, refusal):
    assert message in refusal(served(tar_of({"a": member})))


@both_kinds
@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILES", "limit of 2 files"), ("MAX_BYTES", "limit of 2 bytes")]
)
def test_an_archive_over_a_limit_is_refused_before_any_of_it_is_written(
    pack, limit, message, served, refusal, monkeypatch
):
    monkeypatch.setattr(destination, limit, 2)
    monkeypatch.delattr(destination.Destination, "add_file")
    monkeypatch.setattr(http, "check_download_size", lambda *_: None)  # the archive itself may pass
    assert message in refusal(served(pack({"a": b"1", "b": b"2", "c": b"3"})))


@both_kinds
def test_a_damaged_archive_is_named(pack, served, refusal):
    name, body = pack({"a": bytes(range(256)) * 40})
    assert f"{name} is damaged" in refusal(served((name, body[:-150])))


@pytest.mark.slow
@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("declared", [0, 100])
def test_a_member_that_lies_about_its_size_is_refused_unread(method, declared, served, refusal):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("a", bytes(8 << 20))
    body = buffer.getvalue().replace(struct.pack("<I", 8 << 20), struct.pack("<I", declared))
    source = served(("a.zip", body))
    refusal(source)  # so that imports are not counted
    tracemalloc.start()
    try:
        assert "holds more than the size that it declares" in refusal(source)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


LOOK_ALIKES = pytest.mark.parametrize(
    ("first", "second"),
    [("x/run.sh", "x/Run.sh"), ("Notes/a", "notes/b"), ("caf\xe9/a", "cafe\u0301/a")],
)


@both_kinds
@LOOK_ALIKES
def test_names_that_the_disk_takes_for_one_are_refused(
    pack, first, second, served, refusal, monkeypatch
):
    monkeypatch.setattr(destination, "_are_one_name", lambda *_: True)
    message = refusal(served(pack({first: b"1", second: b"2"})))
    assert "are one name on this disk" in message
    assert "SKILLBENCH_CACHE" in message


@LOOK_ALIKES
def test_a_disk_that_tells_such_names_apart_gets_both(first, second, served, tmp_path, capsys):
    (tmp_path / "a").touch()
    if (tmp_path / "A").exists():
        pytest.skip("this disk ignores letter case")
    members = {first: b"1", second: b"2"}
    assert files_in(fetch("sample", served(zip_of(members)), None)) == members
    assert "differ only in letter case" in capsys.readouterr().err


def test_a_web_page_in_place_of_a_zip_is_named(served, refusal):
    assert "not an archive" in refusal(served(("a.zip", b"<html>Please sign in</html>")))
