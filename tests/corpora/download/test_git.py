import shutil

import pytest

from pytest_skillbench.corpora.download import destination
from pytest_skillbench.corpora.download import git as git_download
from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder
from support.corpora import write_files
from support.hosts import Reply, commit_all, files_in, git

FILES = {"data/x/SKILL.md": b"# X\n", 'data/x/a \t"é".sh': b"", "other/big.bin": b"\0" * 99}


@pytest.fixture
def origin(tmp_path):
    return write_files(tmp_path / "origin", FILES)


def source_of(origin, **keys):
    return Source(**{"git": origin.as_uri(), "revision": commit_all(origin)} | keys)


def drop_object(origin, name):
    object_id = git(origin, "rev-parse", name)
    (origin / ".git/objects" / object_id[:2] / object_id[2:]).unlink()


def test_the_pinned_commit_arrives_though_the_branch_has_moved(origin):
    source = source_of(origin)
    commit_all(write_files(origin, {"data/x/SKILL.md": "# Later"}))
    assert files_in(fetch("sample", source, None)) == FILES


def test_neither_history_nor_other_folders_are_downloaded(origin):
    commit_all(origin)
    source = source_of(write_files(origin, {"data/x/SKILL.md": "# New"}), folders=["data"])
    # Asking for either of these would now fail.
    drop_object(origin, "HEAD:other/big.bin")
    drop_object(origin, "HEAD~:data/x/SKILL.md")
    files = files_in(fetch("sample", source, None))
    assert files.keys() == FILES.keys() - {"other/big.bin"}
    assert files["data/x/SKILL.md"] == b"# New"


def test_a_server_that_cannot_filter_gives_the_same_files(origin):
    source = source_of(origin, folders=["other"], revision="main")
    git(origin, "config", "uploadpack.allowFilter", "false")
    assert files_in(fetch("sample", source, None)).keys() == {"other/big.bin"}


def test_a_relative_path_to_a_repository_works(origin, monkeypatch):
    monkeypatch.chdir(origin.parent)
    assert files_in(fetch("sample", source_of(origin, git="origin"), None)) == FILES


def test_no_hook_or_filter_runs_and_no_byte_or_mode_is_changed(origin, tmp_path, monkeypatch):
    attributes = b"* filter=mark text eol=crlf ident\n"
    write_files(origin, {".gitattributes": attributes, "run.sh": "# $Id$\n"})
    (origin / "run.sh").chmod(0o755)
    source = source_of(origin)
    mark = f"touch {tmp_path}/ran"
    for name in ("post-checkout", "reference-transaction"):
        write_files(tmp_path, {f"hooks/{name}": f"#!/bin/sh\n{mark}\n"})
        (tmp_path / "hooks" / name).chmod(0o755)
    config = f'[core]\nhooksPath = {tmp_path}/hooks\n[filter "mark"]\nsmudge = {mark}\n'
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write_files(tmp_path, {"c": config}) / "c"))

    content = fetch("sample", source, None)

    assert not (tmp_path / "ran").exists()
    assert files_in(content) == FILES | {".gitattributes": attributes, "run.sh": b"# $Id$\n"}
    assert not (content / "run.sh").stat().st_mode & 0o111


def test_inside_a_git_hook_the_users_repository_is_left_alone(origin, tmp_path, monkeypatch):
    source = source_of(origin)
    own = write_files(tmp_path / "own", {"a": ""})
    commit_all(own)
    before = files_in(own)
    monkeypatch.setenv("GIT_DIR", str(own / ".git"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(own / ".git/objects"))
    assert files_in(fetch("sample", source, None)) == FILES
    assert files_in(own) == before


def test_a_link_that_leaves_the_corpus_becomes_text(origin, tmp_path, capsys):
    (origin / "data/in").symlink_to("x/SKILL.md")
    (origin / "data/out").symlink_to(tmp_path)
    content = fetch("sample", source_of(origin), None)
    assert (content / "data/in").read_text() == "# X\n"
    assert (content / "data/out").read_text() == str(tmp_path)
    assert "1 link leading outside the corpus, first data/out" in capsys.readouterr().err


def test_a_submodule_is_not_followed(origin):
    commit = commit_all(origin)
    git(origin, "update-index", "--add", "--cacheinfo", f"160000,{commit},module")
    git(origin, "commit", "--quiet", "--message=Add a submodule")
    assert files_in(fetch("sample", Source(git=str(origin), revision="main"), None)) == FILES


def test_a_tree_that_escapes_is_refused(origin, refusal):
    commit_all(origin)
    tree = git(origin, "mktree", stdin=f"040000 tree {git(origin, 'rev-parse', 'HEAD:other')}\t..")
    git(origin, "branch", "odd", git(origin, "commit-tree", tree, "-m", "Odd"))
    assert "outside its folder" in refusal(Source(git=origin.as_uri(), revision="odd"))


def test_an_lfs_pointer_is_named(origin, capsys):
    write_files(origin, {"a.zip": "version https://git-lfs.github.com/spec/v1\n"})
    fetch("sample", source_of(origin), None)
    assert "1 Git LFS pointer in place of content, first a.zip" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES"])
def test_a_repository_over_a_limit_is_refused(limit, origin, refusal, monkeypatch):
    monkeypatch.setattr(destination, limit, 2)
    assert "more than the limit of 2" in refusal(source_of(origin))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"revision": "1" * 40}, "not our ref"),
        ({"revision": "1234567"}, "needs all 40 digits"),
        ({"folders": ["dat"]}, "has no folder 'dat'"),
    ],
)
def test_a_wrong_pin_is_named_and_not_tried_again(keys, message, origin, refusal, pauses):
    assert message in refusal(source_of(origin, **keys))
    assert pauses == []


def test_a_failing_server_is_tried_again_through_the_proxy(server, refusal, pauses, monkeypatch):
    address = "http://corpus.invalid/a.git"
    server.serve(f"{address}/info/refs?service=git-upload-pack", Reply(status=503))
    monkeypatch.setenv("http_proxy", server.url)
    assert "503, after 4 attempts" in refusal(Source(git=address, revision="main"))
    assert len(server.requests) == len(pauses) + 1


@pytest.fixture
def flaky_git(tmp_path, monkeypatch):
    """Makes the numbered batches fail. Gives the file that lists each blob asked for."""

    def failing_on(*numbers):
        asked = tmp_path / "asked"
        script = f"""#!/bin/sh
            case " $* " in *" --stdin "*)
                tee -a {asked} > {tmp_path}/batch
                case " {" ".join(map(str, numbers))} " in *" $(grep -c . {asked}) "*)
                    echo "fatal: early EOF"; exit 128
                esac
                exec {shutil.which("git")} "$@" < {tmp_path}/batch
            esac
            exec {shutil.which("git")} "$@"
        """
        (write_files(tmp_path, {"bin/git": script}) / "bin/git").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
        monkeypatch.setattr(git_download, "BATCH_BLOBS", 1)
        return asked

    return failing_on


def test_a_retry_asks_only_for_the_batch_that_broke(origin, flaky_git, pauses):
    source = source_of(origin)
    asked = flaky_git(2)
    assert files_in(fetch("sample", source, None)) == FILES
    first, broken, again, last = asked.read_text().split()
    assert first != broken == again != last
    assert pauses == [1]


def test_a_download_that_gave_up_goes_on_from_where_it_was(origin, flaky_git, capsys):
    source = source_of(origin)
    asked = flaky_git(3, 4, 5, 6)
    with pytest.raises(SetupError, match="early EOF, after 4 attempts"):
        fetch("sample", source, None)
    assert "Fetch again to go on" in capsys.readouterr().err
    (kept,) = cache_folder().glob("datasets/*.git")
    assert source.git not in (kept / "config").read_text()
    (kept / "shallow.lock").touch()  # as a git that was killed leaves it

    assert files_in(fetch("sample", source, None)) == FILES

    blobs = asked.read_text().split()
    assert blobs[2:] == [blobs[2]] * 5
    assert not kept.exists()


def test_missing_git_is_named(origin, refusal, monkeypatch):
    source = source_of(origin)
    monkeypatch.setenv("PATH", str(origin))
    assert "Install git" in refusal(source)
