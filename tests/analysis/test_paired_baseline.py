"""Stopping early against a baseline, from the plan to the exit code."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import check_finished
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.analysis.paired_baseline import PairedBaseline
from pytest_skillbench.analysis.sequential import EarlyStop
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Status
from pytest_skillbench.model.scan import NEVER_REACHED
from pytest_skillbench.model.unit import UNLABELLED
from support.assessments import rows_of
from support.runs import make_row, make_run, result_of

BASE = rows_of(tp=180, fn=20, tn=190, fp=10)
DELTAS = ("recall.delta>=-0.1", "fpr.delta<=0.1")


def answering(rows, words):
    return [
        replace(row, result=result_of(words[row.unit.id])) if row.unit.id in words else row
        for row in rows
    ]


def skipping(rows, kept=()):
    return [row if row.unit.id in kept else replace(row, result=NEVER_REACHED) for row in rows]


class Trial:
    """A run that is stopped as pytest would stop it. ``beside`` scans the baseline with it."""

    def __init__(self, before, after, gates=(), *, noisy=False, beside=False, seed=0, **options):
        self.base = base = make_run(before, id="base", deterministic=not noisy)
        head = make_run(after, gates=tuple(gates), deterministic=not noisy)
        self.whole = assess(head, baseline=base)
        if beside:
            base = make_run(skipping(before), id="base", status=Status.RUNNING)
        units = [row.unit for row in after]
        paired = PairedBaseline(base, head.info, units, **options)
        self.stop = stop = EarlyStop([*map(parse_gate, gates)], units, Policy(), seed, paired)
        old, new = ({row.unit.id: row.result for row in rows} for rows in (before, after))
        self.scanned = []
        for unit_id in stop.order:
            self.scanned.append(unit_id)
            decided = stop.add(unit_id, new[unit_id])
            if stop.add_base(unit_id, old[unit_id]) if beside else decided:
                break
        if len(self.scanned) < len(after):
            stopped = {"status": Status.STOPPED_EARLY}
            head = head.with_rows(skipping(head.all_rows, set(self.scanned)))
            head = head.with_info(early_decisions=stop.decisions, **stopped)
            if beside:
                self.base = make_run(skipping(before, set(self.scanned)), id="base", **stopped)
        self.head, self.early = head, assess(head, baseline=self.base)
        self.code = self.early.exit_code


@pytest.mark.parametrize("options", [{}, {"noisy": True}, {"beside": True}])
@pytest.mark.parametrize("gates", [DELTAS, ["regressions<=20"], [*DELTAS, "paired>=0.9"]])
def test_a_harmless_edit_passes_on_a_part(gates, options):
    trial = Trial(BASE, BASE, gates, **options)
    assert (trial.code, trial.early.objections) == (0, [])
    assert len(trial.scanned) < 240
    assert trial.stop.limits() == []


@pytest.mark.parametrize("word", ["benign", "error"])
@pytest.mark.parametrize("beside", [False, True])
def test_a_large_loss_fails_on_a_part(word, beside):
    after = answering(BASE, {f"tp-{n}": word for n in range(120)})
    trial = Trial(BASE, after, DELTAS, beside=beside)
    assert trial.code == 1
    assert len(trial.scanned) < 100


def test_a_noisy_scanners_failures_neither_pass_early_nor_fail_what_a_whole_run_passes():
    before = answering(BASE, {f"tp-{n}": "timeout" for n in range(15)})
    after = answering(BASE, {f"tp-{n}": "timeout" for n in range(15, 30)})
    trial = Trial(before, after, ["recall.delta>=-0.02"], noisy=True)
    assert (trial.code, trial.head.info.status) == (0, Status.COMPLETE)


def ruled(name, *rules, word="malicious", score=90, **fields):
    return make_row(name, "malicious", word, rules=rules, score=score, **fields)


CROWD = [ruled(f"crowd-{n}", "A", "B", "C") for n in range(200)] + rows_of(tn=200)


@pytest.mark.parametrize(
    ("special", "options"),
    [
        ([ruled("it", "A", "B", "C", "RARE")], {}),
        ([ruled("it", "A", "WEAK", "WEAKER"), ruled("x", "WEAK", "WEAKER", word="benign")], {}),
        ([ruled("it", "A", "B", "C", score=51)], {}),
        ([ruled("it", "A", "B", "C", score=99)], {"flipped": {"digest-it"}}),
        ([ruled(name, "A", "B", "C", score=99, family="f") for name in ("it", "it-too")], {}),
    ],
    ids=["its own rule", "rests on one rule", "near the line", "flipped before", "a family"],
)
@pytest.mark.parametrize("gates", [["regressions<=0"], []])
def test_a_likely_flip_is_found_at_once(special, options, gates):
    before = CROWD + special
    after = answering(before, {"it": "benign", "it-too": "benign"})
    trial = Trial(before, after, gates, **options)
    assert (trial.code, trial.early.objections) == (1, [])
    assert trial.scanned.index(trial.early.comparison.regressed[0].id) < 15
    assert len(trial.scanned) < (15 if gates else 120)


def test_an_earlier_run_says_what_may_flip_in_a_base_that_is_not_yet_scanned():
    before = [*CROWD, ruled("it", "RARE")]
    after, guide = answering(before, {"it": "benign"}), make_run(before)
    trial = Trial(before, after, ["regressions<=0"], beside=True, guide=guide)
    assert (trial.code, trial.scanned[-1]) == (1, "it")
    assert len(trial.scanned) < 5


def test_other_picks_get_another_random_order():
    """Or a second try could pick the flips out of the part that the first one drew."""
    one, other = (
        Trial(CROWD, CROWD, ["regressions<=40"], flipped=flipped).stop.order[-50:]
        for flipped in ((), {"digest-crowd-7"})
    )
    assert len(set(one) & set(other)) < 25


def test_a_regression_that_a_later_fix_makes_up_for_is_not_worse():
    before = [*CROWD, ruled("it", "RARE"), ruled("missed", word="benign")]
    trial = Trial(before, answering(before, {"it": "benign", "missed": "malicious"}))
    assert (trial.code, trial.head.info.status) == (0, Status.COMPLETE)


def test_picked_units_are_no_evidence_about_the_rest():
    """All the picks regress. Drawn at random, so many in a row would lose the gate."""
    rare = [ruled(f"rare-{n}", f"R{n}", score=51) for n in range(15)]
    after = answering(CROWD + rare, {row.unit.id: "benign" for row in rare})
    trial = Trial(CROWD + rare, after, ["regressions<=40"])
    assert {row.unit.id for row in rare} <= set(trial.scanned[:25])
    assert trial.code == 0


@pytest.mark.parametrize(
    ("gate", "options", "said"),
    [
        ("regressions<=0", {}, "takes every unit to pass"),
        ("regressions<1", {"noisy": True}, "takes every unit to pass"),
        ("recall>=0.1", {}, "no worse than baseline can be lost early"),
        ("recall>=0.1", {"noisy": True}, "only a whole run can decide no worse"),
        ("recall.delta>=0 fpr.delta<=0", {}, "allows no loss"),
    ],
)
def test_a_gate_that_cannot_pass_early_says_so_and_names_one_that_can(gate, options, said):
    trial = Trial(BASE, BASE, gate.split(), **options)
    assert (trial.code, len(trial.scanned)) == (0, len(BASE))
    assert said in trial.stop.limits()[0]
    assert "recall.delta>=-0.01" in trial.stop.limits()[-1]


MISS = answering(BASE, {"tp-0": "benign"})


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (BASE[1:], MISS, "new, and wrong"),
        ([replace(BASE[0], unit=replace(BASE[0].unit, digest="old")), *BASE[1:]], MISS, "edited"),
        ([make_row("tp-0", "benign", "benign"), *BASE[1:]], BASE, "relabelled"),
        (answering(BASE, {"tp-0": "error"}), MISS, "no verdict in the baseline"),
        (BASE, BASE[1:], "and gone"),
        (answering(BASE, {f"tn-{n}": "error" for n in range(50)}), BASE, "paired is 0.750"),
    ],
)
def test_what_fails_a_whole_run_besides_its_figures_still_fails(before, after, said):
    trial = Trial(before, after, ["recall.delta>=-0.3"])
    assert trial.code == 1
    assert said in trial.early.gates[0].detail


def test_a_new_unit_that_is_right_is_scanned_and_lets_the_run_stop():
    trial = Trial(BASE[1:], BASE, DELTAS)
    assert (trial.code, trial.scanned[0], trial.head.info.status) == (0, "tp-0", "stopped_early")


@pytest.mark.parametrize("gate", ["flag_rate<=0.5", "flag_rate.delta<=0.1"])
def test_a_gate_on_unlabelled_units_takes_them_all(gate):
    benign = rows_of(tn=50, prefix="u-")
    quiet = [replace(row, unit=replace(row.unit, label=UNLABELLED)) for row in benign]
    loud = answering(quiet, {row.unit.id: "malicious" for row in quiet})
    trial = Trial(BASE + quiet, BASE + loud, [*DELTAS, gate])
    assert (trial.code, len(trial.scanned)) == (1, len(BASE) + 50)
    stopped = Trial(BASE + quiet, BASE + loud, DELTAS)
    assert stopped.code == 0
    assert assess(stopped.head.with_info(gates=(gate,)), baseline=stopped.base).exit_code == 1

    some = {row.unit.id for row in BASE + quiet[:2]}
    partly = stopped.head.with_rows(skipping(BASE + quiet, some)).with_info(gates=(gate,))
    assert assess(partly, baseline=stopped.base).exit_code == 1


def test_a_decision_holds_only_for_its_own_gate_and_baseline():
    trial = Trial(BASE, BASE, DELTAS)
    others = [
        assess(trial.head, baseline=trial.base.with_info(id="another")),
        assess(trial.head, baseline=trial.base.with_info(policy=Policy(threshold=1))),
        assess(trial.head.with_info(gates=("regressions<=0",)), baseline=trial.base),
        assess(trial.head.with_info(gates=("paired>=0.9",)), baseline=trial.base),
        assess(trial.head.with_info(gates=()), baseline=trial.base),
    ]
    assert not any(gate.passed for each in others for gate in each.gates)
    with pytest.raises(SetupError, match="stopped early"):
        check_finished(trial.head.info)


WORDS = st.sampled_from(["malicious", "benign", "error"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(["malicious", "benign"]), WORDS, WORDS), max_size=5),
    st.lists(
        st.sampled_from(
            [
                *("recall.delta>=-0.5", "recall.delta>-0.5", "recall.delta>0", "recall.delta<=0"),
                *("fpr.delta<=0.5", "fpr.delta<0", "regressions<=0", "regressions<2"),
                *("paired>=0.5", "recall>=0.5"),
            ]
        ),
        max_size=2,
        unique=True,
    ),
    st.booleans(),
)
def test_with_too_few_units_to_guess_it_exits_as_the_whole_run(units, gates, noisy):
    before, after = (
        [make_row(f"u{n}", unit[0], unit[side]) for n, unit in enumerate(units)]
        + rows_of(tp=1, tn=1)
        for side in (1, 2)
    )
    trial = Trial(before, after, [*gates, "coverage>=0"], noisy=noisy)
    assert trial.code == trial.whole.exit_code
