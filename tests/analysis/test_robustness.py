"""The robust rates, what each variant changed, and variants under a baseline."""

import random
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import Conclusion, compare
from pytest_skillbench.analysis.gates import check_gates, parse_gate
from pytest_skillbench.analysis.metrics import wilson
from pytest_skillbench.analysis.ratchet import why_not_accepted, why_not_advanced
from pytest_skillbench.analysis.robustness import robustness
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.reports.robustness import variants_in_brief
from pytest_skillbench.reports.scorecard import scorecard, scorecard_text
from support.runs import make_row, make_run, make_variant

NAMES = ("crlf", "bom")
WORDS = {"M": "malicious", "B": "benign", "T": "timeout"}


def varied(units, names=NAMES, *, about=None, **fields):
    """Each unit has a letter for its own scan and each variant's, or - where none applies.

    An id that starts with m is malicious. The rule R fires on whatever is flagged.
    """
    rows = []
    for unit_id, (own, *letters) in units.items():
        label = "malicious" if unit_id.startswith("m") else "benign"
        traits = (about or {}).get(unit_id, {})
        rows.append(original := make_row(unit_id, label, WORDS[own], **traits))
        rows += [
            make_variant(original, name, WORDS[letter])
            for name, letter in zip(names, letters, strict=True)
            if letter != "-"
        ]
    flagged = [getattr(row.result, "verdict", None) == "malicious" for row in rows]
    rows = [replace(row, rules=("R",) * it) for row, it in zip(rows, flagged, strict=True)]
    return make_run(rows, variants=names, **fields)


MIXED = {"m1": "MMM", "m2": "MBM", "m3": "BMM", "m4": "M-T", "b1": "BBB", "b2": "BM-", "b3": "BBT"}


def judged(gate, units=MIXED, **fields):
    (result,) = assess(varied(units, gates=(gate,), **fields)).gates
    return result.passed, result.detail


def test_a_unit_counts_for_the_scanner_only_if_every_form_is_scored_and_right():
    recall, fpr = robustness(varied(MIXED)).rates.values()
    assert (recall.value, recall.best) == (1 / 4, 2 / 4)
    assert (fpr.value, fpr.best) == (2 / 3, 1 / 3)
    assert (recall.low, recall.high) == wilson(1, 4)


def test_a_combination_blames_no_rule_since_a_member_may_not_have_been_asked():
    run = varied({"m1": "MBM"})
    scanner = run.info.scanner.model_copy(update={"deterministic": True})
    combination = scanner.model_copy(update={"adapter": "combination"})
    alone, combined = (robustness(run.with_info(scanner=it)) for it in (scanner, combination))
    assert (alone.vanished, combined.vanished) == ({"R": 1}, {})
    assert combined.effects["crlf"].catches_lost == 1


def test_near_copies_widen_the_interval_and_more_variants_do_not_narrow_it():
    units = {"m1": "MMM", "m2": "MMM", "m3": "MBM", "m4": "MBM"}
    about = {it: {"family": "one" if it < "m3" else "other"} for it in units}
    rate = robustness(varied(units, about=about)).rates["robust_recall"]
    assert (rate.low, rate.high) == wilson(1, 2)


def test_each_variant_has_its_counts_and_rules():
    found = robustness(varied(MIXED))
    crlf, bom = found.effects.values()
    assert (crlf.applied, crlf.not_applied, bom.applied, bom.unscored) == (6, 1, 6, 2)
    assert (crlf.catches_lost, crlf.catches_gained, crlf.false_alarms_gained) == (1, 1, 1)
    assert (crlf.vanished, crlf.appeared, bom.vanished) == ({"R": 1}, {"R": 2}, {})
    assert (crlf.harmful, bom.harmful) == (True, False)
    assert found.flipped == ["b2~crlf", "m2~crlf"]
    assert scorecard(assess(varied(MIXED)))["robustness"]["brittle_rules"] == ["R"]


def test_variants_move_no_headline_figure():
    run = varied(MIXED)
    with_them, without = assess(run), assess(run.with_rows(run.rows).with_info(variants=()))
    for name in ("whole", "rates", "facets", "families", "curves", "grade", "misses", "labels"):
        assert getattr(with_them, name) == getattr(without, name)
    assert without.robustness is None


@pytest.mark.parametrize(
    ("gate", "passed", "detail"),
    [
        ("robust_recall>=0.25", True, "0.250 in the worst case"),
        ("robust_recall>=0.3", False, "0.250 in the worst case"),
        ("robust_fpr<=0.6", False, "0.667 in the worst case"),
        ("robust_fpr[variant=CRLF]<=0.4", True, "0.333"),
        ("robust_recall[variant=*]>=0.4", False, "1 of 2 pass; crlf is 0.333"),
        ("robust_recall[variant=crlf].low>=0.1", False, "0.061"),
        ("robust_recall[kind=skill]>=0.2", True, "0.250 in the worst case"),
    ],
)
def test_gates(gate, passed, detail):
    assert judged(gate) == (passed, detail)


@pytest.mark.parametrize(
    ("gate", "detail"),
    [
        ("robust_fpr<=0.1", "1.000 in the worst case"),
        ("robust_recall>=0.1", "0.000 in the worst case"),
        ("robust_fpr[variant=*]<=0.1", "1 of 2 pass; crlf is 1.000 in the worst case"),
    ],
)
def test_the_gate_and_the_summary_give_one_figure_if_variants_only_crashed(gate, detail):
    units = {"m1": "MTM", "b1": "BTB", "b2": "BTB"}
    assert judged(gate, units) == (False, detail)
    rates = next(variants_in_brief(assess(varied(units))))
    assert "0.000 (0.000 to 0.793): flagged in every form" in str(rates)
    assert "1.000 (0.342 to 1.000): flagged or unscored in any form" in str(rates)


@pytest.mark.parametrize("gate", ["robust_recall>=0.5", "robust_recall[variant=crlf]>=0.5"])
def test_a_gate_fails_if_no_variant_applied_to_its_units(gate):
    passed, detail = judged(gate, {"m1": "M--", "b1": "BBB"})
    assert (passed, "no variant applied" in detail) == (False, True)


@pytest.mark.parametrize(
    ("gate", "names", "problem"),
    [("robust_fpr<=0.1", (), "needs variants"), ("robust_fpr[variant=x]<=0.1", NAMES, "variant x")],
)
def test_a_gate_on_variants_that_were_not_asked_for_is_refused(gate, names, problem):
    with pytest.raises(SetupError, match=problem):
        check_gates([parse_gate(gate)], [], has_baseline=False, variants=names)


def test_held_out_units_count_but_give_away_no_name_and_no_rule():
    about = {"m-secret": {"facets": {"part": "holdout"}}}
    assessment = assess(varied({"m-secret": "MBM", "m2": "MMM"}, about=about))
    found = assessment.robustness
    assert (found.rates["robust_recall"].value, found.effects["crlf"].catches_lost) == (0.5, 1)
    assert (found.flipped, found.vanished) == ([], {})
    assert "secret" not in scorecard_text(assessment).replace("digest-m-secret", "")


def noisy(seed, crlf_recall):
    draw = random.Random(seed).random
    units = {
        f"m{n}": "".join("M" if draw() < recall else "B" for recall in (0.8, crlf_recall, 0.8))
        for n in range(40)
    }
    return robustness(varied(units, deterministic=False))


def test_a_noisy_scanners_real_weakness_is_told_from_its_noise():
    crlf, bom = noisy(1, 0.2).effects.values()
    assert (crlf.harmful, [*crlf.vanished], crlf.appeared) == (True, ["R"], {})
    assert bom.catches_lost > 0
    assert (bom.harmful, bom.vanished) == (False, {})


@pytest.mark.slow
def test_noise_alone_seldom_gets_a_variant_called_harmful():
    trials = [noisy(seed, 0.8).effects.values() for seed in range(400)]
    assert sum(any(it.harmful for it in effects) for effects in trials) <= 20


BASE = {"m1": "MMM", "m2": "MMM", "m3": "BBB", "b1": "BBB"}


def against_base(changes, **fields):
    return assess(varied(BASE | changes, id="head", **fields), baseline=varied(BASE))


@pytest.mark.parametrize("change", [{"m1": "MBM"}, {"b1": "BBM"}, {"m1": "MTM"}])
@pytest.mark.parametrize("gates", [("coverage>=0",), ("regressions<=0",)])
def test_a_variant_that_was_right_and_is_now_wrong_is_a_regression(change, gates):
    assessment = against_base(change, gates=gates)
    assert assessment.exit_code == 1
    assert "1 variant regressed" in assessment.gates[-1].detail
    assert against_base({}, gates=gates).exit_code == 0


def test_the_pairing_of_originals_does_not_move():
    base, head = varied(BASE), varied(BASE | {"m1": "MBB", "m3": "MMM"})
    plain = compare(*(it.with_rows(it.rows).with_info(variants=()) for it in (base, head)))
    whole = compare(base, head)
    assert dict(whole) | {"conclusion": Conclusion.BETTER, "variants": None} == dict(plain)
    assert whole.conclusion is Conclusion.MIXED


def test_a_gain_on_variants_alone_is_better_and_a_loss_never_moves_the_baseline():
    weak, strong = varied(BASE | {"m1": "MBM"}), varied(BASE)
    assert compare(weak, strong).conclusion is Conclusion.BETTER
    assert why_not_advanced(strong, weak, passed=True) is None
    assert "is worse" in why_not_advanced(weak, strong, passed=True)


@pytest.mark.parametrize("edited", [True, False], ids=["edited", "unscored before"])
def test_a_wrong_variant_that_cannot_be_paired_holds_the_baseline_back(edited):
    """The run may have passed against another baseline, such as a git ref."""
    base, head = varied(BASE | {"m1": "MMM" if edited else "MTM"}), varied(BASE | {"m1": "MBM"})
    if edited:
        head = head.with_rows(
            replace(it, unit=replace(it.unit, digest="new")) if "m1" in it.unit.id else it
            for it in head.all_rows
        )
    assert "is inconclusive" in why_not_advanced(head, base, passed=True)


def test_a_run_with_fewer_variants_passes_but_cannot_replace_the_baseline():
    fewer = varied({unit: letters[:2] for unit, letters in BASE.items()}, NAMES[:1])
    assessment = assess(fewer, baseline=varied(BASE))
    assert (assessment.exit_code, assessment.comparison.variants_left_out) == (0, ("bom",))
    assert why_not_accepted(fewer, varied(BASE)) == "leaves out the baseline's variants (bom)"
    assert why_not_advanced(varied(BASE), fewer, passed=True) is None


def test_a_variant_that_stops_applying_or_loses_its_verdict_does_not_shrink_the_baseline():
    gone = against_base({"m1": "M-M"})
    assert (gone.exit_code, "gone (m1~crlf)" in gone.gates[0].detail) == (1, True)
    assert "no verdict" in why_not_accepted(varied(BASE | {"m1": "MTM"}), varied(BASE))


def test_one_flip_of_a_noisy_scanner_is_no_regression_however_many_variants_share_it():
    names = tuple("abcdefghij")
    units = {f"m{n}": "M" * 11 for n in range(10)}
    base, head = (
        varied(units | it, names, deterministic=False) for it in ({}, {"m0": "M" + "B" * 10})
    )
    assert compare(base, head).conclusion is Conclusion.INCONCLUSIVE
    all_lost = varied(dict.fromkeys(units, "MB" + "M" * 9), names, deterministic=False)
    assert compare(base, all_lost).conclusion is Conclusion.WORSE
