"""Which scans may be joined into one run, by a resume or a merge."""

from contextlib import nullcontext

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Criteria
from pytest_skillbench.runs.joining import check_unchanged, experiment_changes, merged_record
from pytest_skillbench.runs.record import corpus_digest
from support.comparing import with_scanner
from support.runs import make_row, make_run


def test_a_run_of_an_earlier_version_is_not_blamed_on_the_set_up():
    now = with_scanner(make_run([make_row("a", "benign", "not_scanned")]), adapter_version=1)
    then = with_scanner(now, adapter_version=None, fingerprint="0" * 64)
    with pytest.raises(SetupError, match=r"an earlier version.*scan everything again"):
        check_unchanged(then, now.info, [row.unit for row in now.rows])


@pytest.mark.parametrize(
    ("fields", "scanner", "changes"),
    [
        ({"deadline": 9.0, "workers": 4, "gates": ("recall>=1",)}, {"model": "called"}, []),
        ({"blind": False, "deadline": 9.0}, {}, ["blind: yes, now no"]),
        ({"repeats": 2}, {}, ["repeats: 1, now 2"]),
        ({"policy": Policy(threshold=5)}, {}, ["threshold: none, now 5"]),
        ({}, {"version": "2", "fingerprint": "0"}, ["scanner version: none, now 2"]),
        ({}, {"model": "m", "fingerprint": "0"}, [f"scanner fingerprint: {'f' * 12}, now 0"]),
    ],
)
def test_only_what_decides_a_verdict_keeps_scans_apart(fields, scanner, changes):
    then = make_run([])
    now = with_scanner(then.with_info(**fields), **scanner)
    assert experiment_changes(then.info, now.info) == changes


def test_a_merged_run_is_judged_by_all_that_any_shard_asked_for():
    one = Criteria(gates=("recall>=0.5",), strict=True)
    other = Criteria(gates=("fpr<=0.1", "recall>=0.5"), baseline="b.json", baseline_id="b")
    assert one.joined(other) == Criteria(
        gates=("recall>=0.5", "fpr<=0.1"), strict=True, baseline="b.json", baseline_id="b"
    )


@pytest.mark.parametrize(
    ("scanners", "commits", "dirty", "joined"),
    [
        ([{"reusable": True}] * 2, (None, None), None, True),
        ([{}, {"surroundings": "f" * 64}], (None, None), None, True),
        ([{"surroundings": "a"}] * 2, ("c", "c"), True, True),
        ([{"surroundings": "a"}, {"surroundings": "b"}], ("c", "c"), False, False),
        ([{}, {"surroundings": "a"}], ("c", "c"), False, True),
        ([{}, {"surroundings": "a"}], ("c", "c"), True, False),
        ([{}, {}], (None, None), None, False),
    ],
    ids=["watch", "watch now", "same edits", "other edits", "older", "older, edited", "no git"],
)
def test_scans_are_joined_only_on_evidence_of_one_scanner(scanners, commits, dirty, joined):
    rows = [make_row("a", "benign", "benign"), make_row("b", "benign", "not_scanned")]
    units = [row.unit for row in rows]
    runs = []
    for index, (scanner, commit) in enumerate(zip(scanners, commits, strict=True), 1):
        run = with_scanner(make_run(rows), **{"reusable": False} | scanner)
        part = {"shard": (index, 2), "selection_digest": corpus_digest(units)}
        scope = run.info.scope.model_copy(update=part)
        runs.append(run.with_info(git_commit=commit, git_dirty=dirty, scope=scope))
    for join in (
        lambda: check_unchanged(runs[0], runs[1].info, units),
        lambda: merged_record(runs),
    ):
        with nullcontext() if joined else pytest.raises(SetupError, match="rules in watch"):
            join()
