"""The gate ``paired``, and the 80% that every comparison gate needs without it."""

import random
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import Scope, id_marks
from pytest_skillbench.runs.scope import sample_beside
from support.assessments import rows_of
from support.comparing import runs_of, sides
from support.runs import make_run, result_of

PI = rows_of(tp=10, prefix="pi-", facets={"vector": "PI"})
CI = rows_of(tp=90, prefix="ci-", facets={"vector": "CI"})
BENIGN = rows_of(tn=100)
ALL = PI + CI + BENIGN
NEW = rows_of(tp=500, tn=500, prefix="new-")


def run(rows, unselected=(), undrawn=(), **fields):
    unselected, undrawn = (id_marks(it.unit.id for it in each) for each in (unselected, undrawn))
    scope = Scope(corpus_units=len(rows), unselected=unselected, undrawn=undrawn)
    return make_run(rows, scope=scope, **fields)


def edited(rows):
    return [replace(row, unit=replace(row.unit, digest="other")) for row in rows]


def unscored(rows):
    return [replace(row, result=result_of("timeout")) for row in rows]


@pytest.mark.parametrize(
    ("base", "head", "shares"),
    [
        pytest.param(run(ALL), run(ALL + NEW), [1, 1], id="grown"),
        pytest.param(run(ALL), run(PI + BENIGN), [0.1, 1], id="removed"),
        pytest.param(run(ALL), run(PI + CI), [1, 0], id="a class removed"),
        pytest.param(run(ALL), run(PI + edited(CI) + BENIGN), [0.1, 1], id="edited"),
        pytest.param(run(PI + CI + unscored(BENIGN)), run(ALL), [1, 0], id="unscored"),
        pytest.param(run(ALL), run(PI, CI + BENIGN), [1], id="selected"),
        pytest.param(run(ALL), run(PI, CI[:5] + BENIGN[:5]), [1], id="others removed"),
        pytest.param(run(ALL), run(PI[:2], CI + BENIGN), [0.2], id="selected ones removed"),
        pytest.param(run(PI + CI, BENIGN), run(ALL), [1, 0], id="a class not in the baseline"),
        pytest.param(run(PI + CI), run(ALL), [1], id="a new class"),
        pytest.param(run(CI), run(CI[:9] + NEW[:9], undrawn=CI[9:]), [1], id="sampled"),
        pytest.param(run(CI), run(CI[:5], undrawn=CI[5:9]), [0.1], id="sampled from the rest"),
        pytest.param(
            run(CI[:10], undrawn=CI[10:]),
            run(CI[8:18], undrawn=CI[:8] + CI[18:]),
            [0.2],
            id="two samples",
        ),
    ],
)
def test_it_is_the_share_of_the_baselines_selected_units(base, head, shares):
    assessment = assess(head, baseline=base)
    assert [each.share for each in assessment.comparison.paired_by_class] == shares
    assert assessment.exit_code == (min(shares) < 0.8)


@pytest.mark.parametrize("gates", [(), ("regressions<=0",), ("recall.delta>=-0.5",)])
def test_every_comparison_gate_needs_80_percent_unless_paired_sets_another_share(gates):
    def codes(*more):
        rows = (CI + PI + BENIGN[:kept] + edited(BENIGN[kept:]) for kept in (80, 79, 49))
        heads = (run(each, gates=(*gates, *more)) for each in rows)
        return [assess(head, baseline=run(ALL)).exit_code for head in heads]

    assert codes() == [0, 1, 1]
    assert codes("paired>=50%") == [0, 0, 1]
    assert codes("paired>=0.9") == [1, 1, 1]


def test_paired_does_not_excuse_a_worse_run():
    base, head = runs_of(sides(9, "R>R"), sides(1, "R>W"), gates=("paired>=0",))
    assert [gate.passed for gate in assess(head, baseline=base).gates] == [True, False]


@pytest.mark.parametrize(
    ("groups", "code"),
    [
        ([sides(5, "R>W")], 1),
        ([sides(100, "R>W", family="one")], 1),
        ([sides(3, "R>W"), sides(20, "W>R", "benign")], 1),
        ([sides(3, "R>W"), sides(3, "R>R")], 0),
    ],
)
def test_a_noisy_scanner_that_loses_most_of_a_class_fails_though_no_test_can_show_it(groups, code):
    base, head = runs_of(*groups, deterministic=False)
    assessment = assess(head, baseline=base)
    assert (assessment.comparison.recall.real, assessment.exit_code) == (False, code)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_however_two_runs_are_cut_a_ruined_scanner_fails_and_growth_fails_nothing(seed):
    """Many more set-ups than tests/plugin/test_no_accidental_pass.py can afford, in memory."""
    chance = random.Random(seed)

    def cut(rows, vectors, limit, beside=None, **fields):
        by_id = {row.unit.id: row for row in rows}
        left_out = [it for it in rows if it.unit.facets.get("vector", ("",))[0] not in vectors]
        units = [by_id[it].unit for it in by_id.keys() - {row.unit.id for row in left_out}]
        drawn = sample_beside(beside, units, limit, chance.randrange(5)) if limit else units
        undrawn = [by_id[it] for it in {unit.id for unit in units} - {unit.id for unit in drawn}]
        made = run([by_id[unit.id] for unit in drawn], left_out, undrawn, **fields)
        return made.with_info(scope=made.info.scope.model_copy(update={"limit": limit or None}))

    def damaged(rows, change):
        label, share = chance.choice(["malicious", "benign"]), chance.choice([0, 0.1, 0.5, 0.95])
        hit = {it.unit.id for it in rows if it.unit.label == label and chance.random() < share}
        return [it for it in rows if it.unit.id not in hit] + change(
            [it for it in rows if it.unit.id in hit]
        )

    def scope():
        return chance.choice([("PI", "CI", ""), ("PI", "")]), chance.choice([None, 3, 8, 30])

    for _ in range(50):
        fields = {
            "deterministic": chance.random() < 0.5,
            "gates": (chance.choice(["coverage>=0", "regressions<=0"]),),
        }
        base_scope = scope()
        base = cut(ALL, *base_scope, **fields)
        grown = ALL + chance.sample(NEW, chance.choice([1, 200]))
        assert assess(cut(grown, *base_scope, base, **fields), baseline=base).exit_code == 0

        base = cut(damaged(ALL, unscored), *base_scope, **fields)
        label, other = chance.sample(["malicious", "benign"], 2)
        wrong = result_of(chance.choice([other, "error"]))
        rows = damaged(damaged(grown, edited), lambda _: [])
        rows = [replace(it, result=wrong) if it.unit.label == label else it for it in rows]
        head = cut(rows, *scope(), chance.choice([base, None]), **fields)
        if any(row.unit.label == label and "new" not in row.unit.id for row in head.rows):
            assert assess(head, baseline=base).exit_code == 1
