from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess, leaderboard
from pytest_skillbench.model.errors import SetupError
from support.runs import make_row, make_run


def entrant(name, *verdicts, extra=()):
    rows = [make_row(f"unit-{n}", "malicious", word) for n, word in enumerate(verdicts)]
    return assess(make_run([*rows, make_row("fine", "benign", "benign"), *extra], name=name))


def ranks(*entrants):
    return [(each.rank, each.own.run.info.name) for each in leaderboard(entrants)]


def test_failing_on_the_hard_units_does_not_win():
    evasive = entrant("evasive", "malicious", "error", "error")
    honest = entrant("honest", "malicious", "malicious", "benign")
    twin = entrant("twin", "benign", "malicious", "malicious")
    assert ranks(evasive, honest, twin) == [(1, "honest"), (1, "twin"), (3, "evasive")]


def test_only_units_with_the_same_id_label_and_content_count():
    edited = make_row("edited", "malicious", "malicious")
    first = entrant("first", "malicious", extra=[edited, make_row("moved", "benign", "benign")])
    others = [
        replace(edited, unit=replace(edited.unit, digest="another")),
        make_row("moved", "malicious", "benign"),
    ]
    placings = leaderboard([first, entrant("second", "malicious", "benign", extra=others)])
    for placing in placings:
        assert [row.unit.id for row in placing.shared.run.rows] == ["fine", "unit-0"]
        assert placing.rank == 1


def test_runs_that_share_nothing_are_refused():
    stranger = assess(make_run([make_row("elsewhere", "benign", "benign")]))
    with pytest.raises(SetupError, match="share no unit"):
        leaderboard([entrant("first", "malicious"), stranger])
