from contextlib import nullcontext

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.runs.joining import check_unchanged, merged_record
from pytest_skillbench.runs.record import corpus_digest
from support.comparing import with_scanner
from support.runs import make_row, make_run


def test_a_run_of_an_earlier_version_is_not_blamed_on_the_set_up():
    now = make_run([make_row("a", "benign", "not_scanned")])
    then = with_scanner(now.with_info(format=1), fingerprint="0" * 64)
    with pytest.raises(SetupError, match=r"an earlier version.*scan everything again"):
        check_unchanged(then, now.info, [row.unit for row in now.rows])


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
