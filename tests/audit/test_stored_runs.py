import pytest

from pytest_skillbench.audit.stored_runs import latest_run_checks, uploads
from pytest_skillbench.model.scan import Effort, ScannerInfo
from support.audits import outcome_of
from support.runs import make_info, make_row, make_run

MODEL = {"model": "m", "uploads_to": "llm.example.com", "network": "none"}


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
