import shutil
import signal
import subprocess
import sys
import threading

import pytest

from pytest_skillbench.corpora.download.fetch import fetch, fetched_path, matches_receipt
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import CACHE_MARKER, cache_folder
from support.hosts import Reply, files_in, pinned_file

BODY = b"x" * 2500
FETCH = """
import signal, sys
from pytest_skillbench.corpora.download.fetch import Source, fetch
signal.signal(signal.SIGINT, signal.default_int_handler)
fetch("sample", Source.model_validate_json(sys.argv[1]), None)
"""


@pytest.fixture
def source(server):
    server.serve("/a.txt", BODY)
    return Source(url=server.url, files=[pinned_file("a.txt", BODY)], note="A [b]note\x1b[2J")


def start_fetching(source):
    command = [sys.executable, "-c", FETCH, source.model_dump_json()]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_it_shows_terms_size_warning_and_progress_on_stderr(source, capsys):
    fetch("sample", source, "Research only.")
    out, err = capsys.readouterr()
    assert out == ""
    for text in ("Research only.", "2.5 kB", "live malware", "100%", "A [b]note\\x1b[2J"):
        assert text in err


def test_content_sits_below_marked_folders_of_ours(source):
    content = fetch("../odd name", source, None)
    assert content.parents[1] == cache_folder() / "datasets"
    assert (cache_folder() / CACHE_MARKER).exists()
    assert (content.parent / CACHE_MARKER).exists()
    assert files_in(content) == {"a.txt": BODY}


def test_it_downloads_once_and_again_only_for_another_pin(source, server):
    assert fetched_path("sample", source) is None
    content = fetch("sample", source, None)
    assert fetch("sample", source.model_copy(update={"note": "Reworded"}), None) == content
    assert len(server.requests) == 1
    assert fetched_path("sample", source.model_copy(update={"revision": "v2"})) is None


def test_deleted_content_is_downloaded_again(source):
    shutil.rmtree(fetch("sample", source, None))
    assert files_in(fetch("sample", source, None)) == {"a.txt": BODY}


@pytest.mark.slow
def test_two_at_once_download_once(source, server):
    go_on = threading.Event()
    server.serve("/a.txt", Reply(BODY, hold=go_on))
    with start_fetching(source) as first:
        assert server.asked.wait(60)
        with start_fetching(source) as second:
            waiting = second.stderr.readline()
            meanwhile = fetched_path("sample", source)
            go_on.set()
            second.communicate()
        first.communicate()
    assert "Waiting for another process" in waiting
    assert meanwhile is None
    assert (first.returncode, second.returncode, len(server.requests)) == (0, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "leftovers"), [(signal.SIGINT, 0), (signal.SIGKILL, 1)])
def test_a_stopped_download_is_never_taken_for_a_whole_one(stop, leftovers, source, server):
    go_on = threading.Event()
    server.serve("/a.txt", Reply(BODY, hold=go_on), BODY)
    with start_fetching(source) as process:
        assert server.asked.wait(60)
        process.send_signal(stop)
        process.communicate()
    go_on.set()
    assert fetched_path("sample", source) is None
    assert len(list(cache_folder().glob("datasets/*.partial"))) == leftovers
    assert files_in(fetch("sample", source, None)) == {"a.txt": BODY}
    assert list(cache_folder().glob("datasets/*.partial")) == []


def test_a_cache_that_cannot_be_written_is_named(source, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "file"))
    with pytest.raises(SetupError, match="set SKILLBENCH_CACHE to another folder"):
        fetch("sample", source, None)


@pytest.mark.parametrize(
    ("change", "matches"),
    [
        (lambda content: (content / ".DS_Store").touch(), True),
        (lambda content: (content / "a.txt").write_bytes(b"y" * 2500), False),
        (lambda content: (content / "a.txt").rename(content / "b.txt"), False),
        (lambda content: (content / "a.txt").unlink(), False),
    ],
)
def test_the_receipt_shows_a_later_change(change, matches, source):
    content = fetch("sample", source, None)
    change(content)
    assert matches_receipt(content) is matches
