import json

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import EarlyDecision, Status
from pytest_skillbench.reports.saving import save
from support.cli import skillbench
from support.comparing import runs_of, sides
from support.querying import store_run
from support.runs import make_row, make_run

UNMOVED = (sides(6, "R>R"), sides(6, "R>R", "benign"))


@pytest.fixture
def compare(tmp_path):
    """Compares two runs through their scorecards, without a database."""

    def run(runs, *options):
        paths = [tmp_path / "base.json", tmp_path / "head.json"]
        for each, path in zip(runs, paths, strict=True):
            is_copy = path.stem == "head" and each.info.id == runs[0].info.id
            save([assess(each.with_info(id="4ead00000000") if is_copy else each)], [path])
        return skillbench("compare", *paths, "--db", tmp_path / "none.duckdb", *options)

    return run


@pytest.mark.parametrize(
    ("moved", "deterministic", "conclusion", "code"),
    [
        ([], True, "same", 0),
        ([sides(1, "W>R")], True, "better", 0),
        ([sides(1, "R>W")], True, "worse", 1),
        ([sides(1, "W>R"), sides(1, "R>W", "benign")], True, "mixed", 1),
        ([sides(1, "R>W")], False, "inconclusive", 0),
        ([sides(1, "W>-")], True, "same", 1),
    ],
)
def test_it_exits_as_pytest_would(compare, moved, deterministic, conclusion, code):
    finished = compare(runs_of(*UNMOVED, *moved, deterministic=deterministic))
    assert finished.out.startswith(f"Comparison: {conclusion}")
    assert finished.code == code


@pytest.mark.parametrize(
    ("gate", "code"),
    [
        ("regressions<=2", 0),
        ("regressions<=1", 1),
        ("recall.delta>=-0.25", 0),
        ("recall.delta>=-0.24", 1),
        ("recall>=0.5", 1),
    ],
)
def test_only_a_gate_on_the_comparison_can_accept_a_worse_run(compare, gate, code):
    assert compare(runs_of(*UNMOVED, sides(2, "R>W")), "--gate", gate).code == code


def test_the_heads_own_gates_hold_unless_others_are_given(compare):
    runs = runs_of(*UNMOVED, sides(6, "W>W"), gates=("recall>=0.9",))
    assert "FAILED recall>=0.9" in compare(runs).out
    assert compare(runs, "--gate=regressions<=0").code == 0


def test_an_unfinished_head_exits_2(compare):
    base, head = runs_of(*UNMOVED)
    finished = compare([base, head.with_info(status=Status.INTERRUPTED)])
    assert finished.code == 2
    assert "--skillbench-resume=4ead00000000" in finished.out


def test_both_runs_can_be_scored_by_another_policy(compare):
    runs = [make_run([make_row("a", "malicious", word)]) for word in ("malicious", "suspicious")]
    assert compare(runs).code == 1
    rescored = compare(runs, "--positive=suspicious")
    assert (rescored.code, "Set-up" in rescored.out) == (0, False)


def test_an_early_decision_does_not_outlive_its_policy(compare):
    decided = (EarlyDecision(gate="recall>=0.5", passed=True, scans=1),)
    rows = [make_row("a", "malicious", "malicious", score=10)]
    runs = [make_run(rows, gates=("recall>=0.5",), early_decisions=decided)] * 2
    assert (compare(runs).code, compare(runs, "--threshold=50").code) == (0, 1)


def test_all_lists_every_unit(compare):
    runs = runs_of(sides(40, "R>W"))
    assert compare(runs).out.count("malicious -> benign") == 15
    assert compare(runs, "--all").out.count("malicious -> benign") == 40


def test_stored_runs_and_scorecards_give_the_same_comparison(compare, tmp_path):
    base, head = runs_of(
        *UNMOVED,
        sides(9, "W>R", family="f", facets={"vector": "PI"}),
        sides(2, "R>W", rules=("E1",)),
        deterministic=False,
    )
    db = store_run(store_run(tmp_path / "runs.duckdb", base), head.with_info(name="new"))
    stored = skillbench("compare", "ba5e", "new", "--db", db, "--report", tmp_path / "a.json")
    compare([base, head.with_info(name="new")], "--report", tmp_path / "b.json")
    one, other = (json.loads((tmp_path / f"{name}.json").read_text()) for name in "ab")
    assert (stored.code, one["comparison"]["conclusion"]) == (0, "inconclusive")
    assert one["comparison"] == other["comparison"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gate=regresions<=0", "Did you mean 'regressions'?"),
        ("--gate=recall[nope=x]>=0", "unknown facet"),
        ("--report=out.txt", "End its name in .json"),
    ],
)
def test_a_mistake_gets_a_message_and_no_comparison(compare, option, message):
    finished = compare(runs_of(*UNMOVED), option)
    assert (finished.code, finished.out) == (4, "")
    assert message in finished.err


def test_runs_that_share_no_unit_are_refused(compare):
    finished = compare([make_run([make_row(name, "benign", "benign")]) for name in "ab"])
    assert finished.code == 4
    assert "share no unit id" in finished.err
