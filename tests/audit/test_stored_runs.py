import itertools
from datetime import UTC, datetime

import pytest

from pytest_skillbench.audit.stored_runs import history_checks, latest_run_checks, uploads
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.scan import Effort, Finding, Scan, ScannerInfo
from pytest_skillbench.model.unit import CorpusInfo
from pytest_skillbench.store.database import Store
from support.audits import make_clean_corpus, outcome_of
from support.runs import make_info, make_row, make_run, result_of

MODEL = {"model": "m", "uploads_to": "llm.example.com", "network": "none"}
ELSEWHERE = CorpusInfo(name="corpus", location="/elsewhere", format="folders")
DIGEST = "d" * 64


def scanner(**fields):
    return ScannerInfo(name="mine", adapter="command", fingerprint="f", **fields)


def run_of(*scans, **fields):
    """Each scan is a verdict's or an outcome's word, and a cost."""
    rows = [
        make_row(f"u{number}", "malicious", word, effort=Effort(seconds=2, cost=cost))
        for number, (word, cost) in enumerate(scans or [("benign", None)])
    ]
    return make_run(rows, **fields)


def test_without_a_run_nothing_is_passed():
    checks = [*latest_run_checks([], 100), uploads([], allow_upload=True)]
    assert [check.status for check in checks] == ["unchecked"] * 6


@pytest.mark.parametrize(
    ("check_id", "run", "status", "evidence"),
    [
        ("speed", run_of(), "passed", "median 2 s, longest 2 s; about 200.0 s"),
        ("speed", run_of(("benign", None), ("timeout", None)), "failed", "1 timeout;"),
        ("speed", run_of(("timeout", None)), "failed", "1 timeout,"),
        ("speed", run_of(("error", None)), "unchecked", "no scored scan"),
        ("cost", run_of(scanner=scanner(network="none")), "passed", "calls no model"),
        ("cost", run_of(), "unchecked", "no cost was recorded"),
        ("cost", run_of(scanner=scanner(**MODEL)), "unchecked", "no cost was recorded"),
        ("cost", run_of(("benign", 0.5), ("benign", 0.25)), "passed", "about $37.50"),
        ("cost", run_of(("benign", 0.75), ("degraded", 0.25)), "failed", "25% of it"),
        ("cost", run_of(("benign", 0.5), ("benign", None)), "unchecked", "at least $0.50"),
        ("blind", run_of(), "passed", "blind"),
        ("blind", run_of(blind=False), "failed", "unblinded"),
        ("not-root", run_of(as_root=False), "passed", "ordinary user"),
        ("not-root", run_of(as_root=True), "failed", "as root"),
        ("not-root", run_of(), "unchecked", "not recorded"),
        ("not-root", run_of(as_root=True, scanner=scanner(sandboxed=True)), "passed", "sandbox"),
        ("network", run_of(scanner=scanner(sandboxed=True)), "passed", "with no network."),
        ("network", run_of(scanner=scanner(sandboxed=True, **MODEL)), "passed", "but the gateway"),
        ("network", run_of(loopback_only=True), "passed", "but loopback"),
        ("network", run_of(scanner=scanner(network="none")), "unchecked", "contacts: none"),
    ],
)
def test_a_run_decides_a_check_only_by_what_it_recorded(check_id, run, status, evidence):
    found_status, found = outcome_of(latest_run_checks([run], 100), check_id)
    assert found_status == status
    assert evidence in found


@pytest.mark.parametrize(("other", "status"), [(None, "unchecked"), (True, "failed")])
def test_one_scanners_pass_does_not_cover_another(other, status):
    checks = latest_run_checks([run_of(as_root=False), run_of(as_root=other)], 100)
    assert outcome_of(checks, "not-root")[0] == status


@pytest.mark.parametrize(
    ("earlier", "allowed", "status", "evidence"),
    [
        (MODEL, True, "passed", "sent to llm.example.com, which the dataset allows"),
        (MODEL, False, "failed", "sent to llm.example.com, which the dataset forbids"),
        ({}, True, "unchecked", "does not say where content goes"),
        ({"network": "none"}, False, "passed", "sends no content"),
    ],
)
def test_an_upload_counts_though_a_later_run_made_none(earlier, allowed, status, evidence):
    runs = [make_info(scanner=scanner(network="none")), make_info(scanner=scanner(**earlier))]
    found_status, found = outcome_of([uploads(runs, allowed)], "uploads")
    assert found_status == status
    assert evidence in found


def test_what_reused_scans_once_cost_does_not_hide_waste():
    fresh = run_of(("benign", 0.003), ("degraded", 0.001)).rows
    reused = make_row("old", "malicious", "benign", reused=True, effort=Effort(cost=0.003))
    status, evidence = outcome_of(latest_run_checks([make_run([*fresh, reused])], 100), "cost")
    assert status == "failed"
    assert "$0.0040, 25% of it for no verdict; about $0.20 for all" in evidence


@pytest.fixture
def corpus(tmp_path):
    return load_corpus(str(make_clean_corpus(tmp_path / "corpus", each=1)), tmp_path)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results.duckdb")


@pytest.fixture
def add_run(store, corpus):
    days = itertools.count(1)

    def add(adapter="command", scan=None, **fields):
        day, unit = next(days), make_row("u", "benign", "benign").unit
        defaults = {
            "id": f"run{day}",
            "started_at": datetime(2026, 1, day, tzinfo=UTC),
            "corpus": corpus.info,
            "scanner": ScannerInfo(name=adapter, adapter=adapter, fingerprint="f"),
        }
        scan = Scan(result=result_of("benign"), effort=Effort(seconds=1), **scan or {})
        store.add(make_info(1, **defaults | fields), [unit], {"u": scan})

    return add


def test_a_missing_database_is_not_created(corpus, store, tmp_path):
    assert {check.status for check in history_checks(corpus, DIGEST, store)} == {"unchecked"}
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_only_each_scanners_newest_real_run_on_this_corpus_counts(corpus, store, add_run):
    add_run(blind=False)
    add_run()
    add_run("moved", corpus=ELSEWHERE, corpus_digest=DIGEST)
    add_run("other", corpus=ELSEWHERE, blind=False)
    add_run("predictions", blind=False)
    assert outcome_of(history_checks(corpus, DIGEST, store), "blind") == (
        "passed",
        "command, run run2: blind.\nmoved, run run3: blind.",
    )


def test_stored_text_is_searched_for_the_secrets_that_are_set(corpus, store, add_run, monkeypatch):
    scan = {"report": r'{"key": "in\"report"}', "findings": [Finding(message="a in-f1nding9 b")]}
    add_run(scan=scan, command="pytest --x=in-c0mmand9")

    def secrets_check():
        return outcome_of(history_checks(corpus, DIGEST, store), "secrets")

    assert secrets_check()[0] == "unchecked"
    monkeypatch.setenv("A_KEY", "nowhere-st0red9")
    assert secrets_check() == ("passed", "Searched 1 run for the present values of A_KEY")
    for name, value in {
        "B_KEY": 'in"report',
        "C_KEY": "in-f1nding9",
        "D_KEY": "in-c0mmand9",
    }.items():
        monkeypatch.setenv(name, value)
    status, evidence = secrets_check()
    assert status == "failed"
    assert evidence.endswith("values B_KEY C_KEY D_KEY")
