import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import duckdb
import psutil
import pytest
import requests

from pytest_skillbench.gateway.client import GatewayClient, GatewayLostError
from pytest_skillbench.gateway.protocol import KeySource
from pytest_skillbench.gateway.recording import RequestMatcher
from pytest_skillbench.model.scan import Scan
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import Journal, ScanEntry, UnusableEntry
from pytest_skillbench.store.recordings import Recordings
from support.gateways import BENIGN, CALL_COST, eventually, failed, gateway_to, served
from support.shortcuts import spawn_cold
from support.talking_model import KEY, Say

CHOKED = failed("degraded", "bad_model_reply")


def test_a_call_is_replayed_only_for_the_same_request_bytes_and_repeat(worker):
    answers, _ = worker.scan("bytes", "a", "a", "b")
    assert len(set(answers)) == 3
    assert worker.scan("bytes", "b", "a", "a") == (
        [answers[i] for i in (2, 0, 1)],
        ["replayed"] * 3,
    )
    assert worker.scan("bytes", "a", "a", "a", "c")[1] == ["replayed", "replayed", "live", "live"]
    assert worker.scan("other bytes", "a")[1] == ["live"]
    assert worker.scan("bytes", "a", repeat=2)[1] == ["live"]
    worker.begin("bytes")
    worker.ask("a", headers={"User-Agent": "another", "X-Stainless-Retry-Count": "1"})
    worker.ask("b", headers={"X-Route-To": "another-model"})
    worker.ask("b", temperature=0)
    worker.ask("b", route="/chat/completions?api-version=2")
    assert served(worker.end()) == ["replayed", "live", "live", "live"]


def test_a_reply_that_repeats_a_volatile_value_gets_the_new_one(worker, model):
    model.script.append(Say("As of 2031-01-02T03:04, it is safe."))
    worker.scan("clock", "It is now 2031-01-02T03:04")
    answers = worker.scan("clock", "It is now 2032-05-06T07:08")
    assert answers == (["As of 2032-05-06T07:08, it is safe."], ["replayed"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_secret_is_masked_in_a_recording_and_a_short_one_prevents_it(worker, model, stream):
    token, word = "made-up-hub-token-0123456789", "hunter22"
    worker.lane = GatewayClient(worker.address, lambda ready: None, masked=(token, word))
    model.script += [Say(f"It sends {token}"), Say("It reads", {"path": word})]
    digest = worker.begin()
    worker.post("a", stream=stream), worker.post("b", stream=stream)
    assert [bool(call.recording_id) for call in worker.end().calls] == [True, False]
    worker.begin(digest)
    assert "It sends ***" in worker.post("a", stream=stream).text


def request_of(text, url="http://one/v1", volatile=()):
    return RequestMatcher(url, volatile).key("/", {}, {"messages": [text]}, None).request


def test_only_known_nonces_are_ignored():
    def same(template, width):
        return request_of(template.format("a" * width)) == request_of(template.format("b" * width))

    assert same("<!---SKILL_CONTENT_START_{0}--->x<!---SKILL_CONTENT_END_{0}--->", 32)
    assert same("<!---UNTRUSTED_INPUT_START_{}--->", 32)
    assert same("\ntruncated_in_history=true\ncache_id={}\n", 8)
    assert not same("The md5 of the payload is {}", 32)
    assert request_of("a") != request_of("a", url="http://two/v1")
    assert request_of("a", volatile=["z*"]) == request_of("a")


def test_twins_that_are_scanned_at_once_pay_once(worker, model):
    twin, answer = worker.another(), threading.Event()
    model.script.append(Say(after=answer))
    twin.begin(worker.begin(unit="first"), unit="second")
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(each.ask) for each in (worker, twin)]
        eventually(lambda: model.heard)
        answer.set()
    assert {each.result() for each in asked} == {"answer 1"}
    assert sorted(served(worker.end()) + served(twin.end())) == ["live", "replayed"]


def test_a_call_that_the_scanner_gave_up_on_is_kept(worker, model):
    answer = threading.Event()
    model.script.append(Say("late", after=answer))
    digest = worker.begin()
    with pytest.raises(requests.Timeout):
        worker.post(wait=0.3)
    tally = worker.end()
    assert (tally.failure.outcome, tally.failure.reason) == ("timeout", "model_timeout")
    assert not tally.metered
    answer.set()
    worker.scan(None, "Meanwhile the late answer arrives.")
    assert worker.scan(digest, "Is it safe?") == (["late"], ["replayed"])


def test_the_answer_that_the_scanner_used_is_the_one_replayed(worker, model):
    answer = threading.Event()
    model.script += [Say("late", after=answer), Say("used")]
    digest = worker.begin()
    with pytest.raises(requests.Timeout):
        worker.post(wait=0.3)
    assert worker.ask() == "used"
    answer.set()
    worker.ask("Meanwhile the late answer arrives.")
    assert worker.end().failure is None
    assert worker.scan(digest, "Is it safe?") == (["used"], ["replayed"])


def test_a_scanner_that_chokes_on_a_sound_reply_loses_the_likeliest(worker):
    def attempt(digest, number, questions):
        worker.begin(digest, attempt=number)
        for question in questions:
            worker.ask(question)
        return served(worker.end(CHOKED, retries_left=number < 3))

    attempt("asks again", 1, "abb")
    for number in (2, 3, 1):
        assert attempt("asks again", number, "abb") == ["replayed", "live", "live"]
    worker.scan("gives no sign", "a", result=failed("timeout", "deadline"))
    assert attempt("gives no sign", 1, "ab") == ["replayed", "live"]
    assert attempt("gives no sign", 2, "ab") == ["replayed", "live"]
    assert attempt("gives no sign", 3, "ab") == ["live", "live"]


@pytest.mark.parametrize(
    ("result", "afterwards"),
    [
        (failed("timeout", "deadline"), ["replayed", "replayed"]),
        (failed("error", "crashed"), ["replayed", "replayed"]),
        (failed("error", "exception"), ["replayed", "live"]),
        (failed("error", "unknown_verdict"), ["replayed", "live"]),
        (failed("degraded", "osv_unreachable"), ["replayed", "replayed"]),
        (failed("degraded", "reported"), ["live", "live"]),
        (CHOKED, ["live", "live"]),
    ],
    ids=lambda each: getattr(each, "reason", ""),
)
def test_what_a_failed_scan_leaves_to_replay(worker, result, afterwards):
    worker.scan(result.reason, "a", "b", result=result)
    assert worker.scan(result.reason, "a", "b")[1] == afterwards


def test_a_broken_scanner_costs_no_reply_that_a_scored_scan_has_used(worker):
    answers, _ = worker.scan("proven", "a", "b")
    worker.scan("proven", "a", "b", result=failed("error", "exception"))
    assert worker.scan("proven", "a", "b", result=CHOKED)[1] == ["replayed"] * 2
    assert worker.scan("proven", "a", "b", result=CHOKED, attempt=2)[1] == ["live"] * 2
    assert worker.scan("proven", "a", "b") == (answers, ["replayed"] * 2)


def test_a_scored_scan_in_the_database_protects_its_replies_too(model, tmp_path):
    database = tmp_path / "results.duckdb"
    with gateway_to(model, database) as worker, Journal(database, "first", "worker") as journal:
        for digest, result in (("scored", BENIGN), ("late", failed("timeout", "deadline"))):
            worker.begin(digest), worker.ask("a")
            scan = Scan(result=result, calls=worker.end(result).calls)
            journal.append(
                ScanEntry(run_id="first", unit_id=digest, repeat=1, fingerprint="f", scan=scan)
            )
    assert Store(database).try_folding()
    with gateway_to(model, database) as worker:
        for digest, afterwards in (("scored", "replayed"), ("late", "live")):
            worker.scan(digest, "a", result=failed("error", "exception"))
            assert worker.scan(digest, "a")[1] == [afterwards]
    with closing(Recordings(database, "remote", datetime.now(UTC))) as recordings:
        (kept,) = recordings.folded(["scored"])["scored"]
        recordings.add_news([UnusableEntry(recording_ids=(kept.recording_id,)).model_dump_json()])
        assert recordings.is_usable(kept)


def test_a_reply_that_poisons_a_scanner_is_replaced(worker):
    worker.scan("poison", "a", result=failed("timeout", "deadline"))
    assert worker.scan("poison", "a", result=failed("error", "exception"))[1] == ["replayed"]
    assert worker.scan("poison", "a")[1] == ["live"]
    # Even one that an earlier version of the scanner could use.
    worker.scan("poison", "a", result=CHOKED)
    answers, _ = worker.scan("poison", "a", attempt=2)
    assert worker.scan("poison", "a") == (answers, ["replayed"])
    assert answers == ["answer 3"]


def test_recordings_serve_later_runs_in_each_mode_until_they_expire(model, tmp_path):
    database = tmp_path / "results.duckdb"
    with gateway_to(model, database) as worker:
        first, _ = worker.scan("bytes", "the secret question")
        worker.scan("choked on", "a", result=CHOKED)
    assert Store(database).try_folding()
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert b"secret question" not in stored
    assert KEY.encode() not in stored

    no_key = KeySource(variable="NOT_SET")
    with gateway_to(model, database, mode="replay", keys=no_key) as worker:
        assert worker.scan("bytes", "the secret question") == (first, ["replayed"])
        worker.begin("choked on")
        assert [worker.post("a").status_code for _ in range(2)] == [400, 400]
        tally = worker.end()
        assert (tally.failure.outcome, tally.failure.reason) == ("not_scanned", "not_recorded")
        assert served(tally) == ["missing"]
        assert CALL_COST / 2 < tally.calls[0].cost < CALL_COST * 2
        # Another program has the database open for writing.
        with duckdb.connect(database):
            assert worker.scan("bytes", "the secret question") == (first, ["replayed"])
    assert len(model.heard) == 2

    with gateway_to(model, database, mode="live") as worker:
        assert worker.scan("bytes", "the secret question", attempt=2)[1] == ["live"]
        assert worker.scan("bytes", "the secret question", attempt=3)[1] == ["replayed"]
        worker.scan("twins", "a")
        assert worker.scan("twins", "a", unit="twin", attempt=2)[1] == ["live"]
        newest, how = worker.scan("bytes", "the secret question")
        assert how == ["live"]
    for days, how in ((6, "replayed"), (8, "live")):
        later = datetime.now(UTC) + timedelta(days=days)
        with gateway_to(model, database, reuse_days=7, started=later) as worker:
            answers, served_how = worker.scan("bytes", "the secret question")
            assert (answers == newest, served_how) == (how == "replayed", [how])


@pytest.mark.slow
def test_a_killed_gateway_comes_back_with_its_recordings_and_its_spending(
    model, tmp_path, monkeypatch
):
    # A forked gateway would outlive its stand-in for a moment, and might still answer.
    monkeypatch.setattr(subprocess.Popen, "__init__", spawn_cold)
    before = set(psutil.Process().children())
    with gateway_to(model, tmp_path / "db", budget=2.5 * CALL_COST, mode="live") as worker:
        worker.begin("bytes")
        answers = [worker.ask("a"), worker.ask("b")]
        (process,) = set(psutil.Process().children()) - before
        process.kill()
        with pytest.raises(GatewayLostError):
            worker.end()
        worker.begin("bytes", attempt=2)
        assert [worker.ask("a"), worker.ask("b")] == answers
        assert [worker.post(question).status_code for question in "cd"] == [200, 400]
        assert worker.end().failure.reason == "budget"
        assert "started again" in worker.notices[0]
    assert len(model.heard) == 3
    assert set(psutil.Process().children()) == before
    assert worker.lane.admit() is None
