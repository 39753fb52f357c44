"""What is chosen, from which units, and when it is called proven."""

import random
from dataclasses import replace

import pytest
from statistics_choosing import World, trials

from pytest_skillbench.choose.candidates import Candidates, bits
from pytest_skillbench.choose.choice import choose
from pytest_skillbench.choose.evidence import gather
from pytest_skillbench.choose.rendering import choice_document
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Criteria, PerScan, Status
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.unit import DEV, HOLDOUT, PART_FACET
from pytest_skillbench.reports.lines import as_text
from support.runs import make_row, make_run, result_of


def scanner(name, catches, alarms=(), *, size=(200, 200), price=(1, None), fails=(), **unit):
    """It flags the malicious and the benign units with these numbers. ``unit`` has functions."""
    rows = [
        make_row(
            f"{label}/{n}",
            label,
            "timeout" if (label, n) in fails else "malicious" if n in flagged else "benign",
            **{key: value(label, n) for key, value in unit.items()},
        )
        for label, flagged, count in zip(
            ("malicious", "benign"), (catches, alarms), size, strict=True
        )
        for n in range(count)
    ]
    info = ScannerInfo(name=name, adapter="command", fingerprint=name, network="none")
    return replace(make_run(rows, id=name, scanner=info), stated_per_scan=PerScan(*price))


def chosen(*runs, gate="fpr<=10%"):
    return choose(runs, Criteria(gates=(gate,)))


def spelled(estimate):
    return estimate.rule.kind, *map(str, estimate.rule.members)


def text(choice):
    return " ".join(as_text(choice_document(choice), None).split())


@pytest.mark.parametrize("positive", ["malicious", "suspicious"])
def test_the_search_predicts_what_the_rule_of_combinations_decides(positive):
    draw, policy = random.Random(0), Policy(positive=positive)
    words = ["benign", "suspicious", "malicious"] * 2 + ["timeout"]
    runs = [scanner(name, (), size=(25, 25)) for name in "abc"]
    runs = [
        run.with_rows(
            replace(row, result=result_of(draw.choice(words), draw.choice([1, 2, 2, 3, None])))
            for row in run.rows
        )
        for run in runs
    ]
    evidence = gather(runs, Criteria(policy=policy))
    every = [*(candidates := Candidates(evidence))]
    assert sum(len(it.votes) == 3 for it in every) > 20
    for it in every:
        flags = [policy.flags(it.rule.decide(scan.results.get)) for scan in evidence.searched]
        assert candidates.outcome(it) == (bits(map(bool, flags)), bits(f is None for f in flags))


def test_a_real_gain_wins_and_the_members_are_ordered_to_cost_least():
    paid = scanner("a", range(180), range(100), price=(1, 0.5))
    free = scanner("b", range(180), range(100, 150), price=(9, None))
    choice = chosen(paid, free)
    assert (spelled(choice.chosen), choice.is_proven) == (("all", "b", "a"), True)
    flags = [(it.unit.label, it.results["b"].verdict) for it in choice.evidence.unseen]
    asked = 0.01 * flags.count(("malicious",) * 2) + 0.99 * flags.count(("benign", "malicious"))
    price = choice.chosen.per_upload
    assert (price.seconds, price.cost) == pytest.approx((9 + asked / 100, 0.5 * asked / 100))
    assert spelled(choice.single) == ("any", "b")


def test_a_cheap_member_is_asked_last_if_it_fails_on_what_the_other_catches():
    dear = scanner("a", range(100), price=(9, 1))
    cheap = scanner("z", range(100, 200), fails={("malicious", n) for n in range(60)})
    choice = chosen(dear, cheap).chosen
    assert (spelled(choice), choice.assessment.rates["recall"].worst) == (("any", "a", "z"), 1)


def test_a_cheap_member_is_asked_last_if_it_fails_on_what_the_other_clears():
    dear = scanner("a", range(200), range(100), price=(9, 1))
    cheap = scanner(
        "z", range(200), range(100, 190), fails={("benign", n) for n in range(194, 200)}
    )
    choice = chosen(dear, cheap, gate="fpr<=20%").chosen
    assert (spelled(choice), choice.assessment.unscored) == (("all", "a", "z"), 0)


def test_the_gates_decide_between_orders_that_fail_on_different_units():
    def facets(label, n):
        return {"vector": "PI" if n < 20 else "CI"} if label == "malicious" else {}

    runs = [
        scanner(name, catches, fails={("malicious", n) for n in fails}, facets=facets)
        for name, catches, fails in (
            ("a", range(100), range(100, 160)),
            ("z", range(100, 200), range(20)),
        )
    ]
    assert spelled(chosen(*runs).chosen) == ("any", "z", "a")
    assert spelled(chosen(*runs, gate="recall[vector=PI]>=0.5").chosen) == ("any", "a", "z")


def test_a_cost_is_unknown_if_it_was_not_measured_and_the_network_is_unknown():
    def opaque(run):
        return run.with_info(scanner=run.info.scanner.model_copy(update={"network": "unknown"}))

    quick = opaque(scanner("a", range(200), range(100)))
    slow = scanner("b", range(200), range(100, 150), price=(9, None))
    choice = chosen(quick, slow)
    assert (spelled(choice.chosen), choice.chosen.per_upload.cost) == (("all", "b", "a"), None)
    assert (choice.single.per_upload.cost, "unknown price" in text(choice)) == (0, True)
    assert spelled(chosen(quick, opaque(slow)).chosen) == ("all", "a", "b")
    measured = chosen(opaque(scanner("a", range(9), price=(1, 0.5))))
    assert measured.chosen.per_upload.cost == pytest.approx(0.5)


def test_a_gate_on_every_category_is_not_proven_if_one_has_no_unseen_unit():
    def on(rare):
        def facets(label, n):
            return {"vector": "PI" if f"{label}/{n}" == rare else "CI"}

        caught = [n for n in range(200) if f"malicious/{n}" != rare]
        return chosen(scanner("a", caught, facets=facets), gate="recall[vector=*]>=0.5")

    plain = on(None)
    rare = on(next(it.unit.id for it in plain.evidence.searched if it.unit.label == "malicious"))
    assert (plain.is_proven, rare.is_proven) == (True, False)
    assert "no unseen unit can prove it for PI" in text(rare)


def test_a_gain_that_may_be_luck_goes_to_the_single_scanner():
    choice = chosen(scanner("a", range(100)), scanner("b", range(95, 104)))
    assert spelled(choice.chosen) == ("any", "a")
    assert {*spelled(choice.combination)} == {"any", "a", "b"}
    assert "may be luck" in text(choice)


def test_a_gain_from_one_family_of_copies_may_be_luck():
    def family(label, n):
        return f"copies-{n % 2}" if label == "malicious" and n >= 140 else None

    assert (
        len(chosen(scanner("a", range(100)), scanner("b", range(140, 200))).chosen.rule.members)
        == 2
    )
    runs = scanner("a", range(100), family=family), scanner("b", range(140, 200))
    choice = chosen(*runs)
    assert spelled(choice.chosen) == ("any", "a")
    searched, unseen = choice.evidence.searched, choice.evidence.unseen
    assert {it.unit.family for it in searched} & {it.unit.family for it in unseen} == {None}


def test_a_combination_does_not_win_by_dodging_one_false_alarm_among_few():
    good, poor = (
        scanner(it, catches, alarms, size=(100, 100))
        for it, catches, alarms in (("a", range(70), ()), ("b", range(20), range(50, 100)))
    )
    searched = {it.unit.id for it in chosen(good).evidence.searched}
    stray = next(n for n in range(50) if f"benign/{n}" in searched)
    choice = chosen(scanner("a", range(70), [stray], size=(100, 100)), poor, gate="review<=2%")
    assert (spelled(choice.chosen), choice.is_proven) == (("any", "a"), False)


def test_ties_go_to_the_simpler_and_then_the_cheaper():
    def score(label, n):
        return 90 if label == "malicious" and n < 150 else 10

    slow, quick = (
        scanner(it, range(150), price=(s, None), score=score) for it, s in (("a", 2), ("b", 1))
    )
    assert spelled(chosen(slow, quick).chosen) == ("any", "b")


def test_a_threshold_is_a_round_number_in_the_gap():
    loud = scanner(
        "a", range(200), range(200), score=lambda label, _: 53.7 if label == "malicious" else 47.1
    )
    assert spelled(chosen(loud).chosen) == ("any", "a>=50")


def test_unscored_units_count_against_a_scanner():
    flaky = scanner("a", range(200), fails={("benign", n) for n in range(60)})
    assert spelled(chosen(flaky, scanner("b", range(100))).single) == ("any", "b")


def test_a_gate_on_a_facet_steers_the_search_and_misses_are_given_by_category():
    def facets(label, n):
        return {"vector": "PI" if n < 50 else "CI"} if label == "malicious" else {}

    runs = scanner("a", range(50, 200), facets=facets), scanner("b", range(50), facets=facets)
    choice = chosen(*runs, gate="recall[vector=PI]>=0.5")
    assert (spelled(choice.single), choice.is_proven) == (("any", "b"), True)
    alone = chosen(runs[0])
    missed = alone.chosen.assessment.whole.fn
    assert f"vector missed of PI {missed} {missed} Trade-off" in text(alone)


def test_the_holdout_is_never_searched_and_gives_the_figures():
    def facets(_, n):
        return {PART_FACET: HOLDOUT if n >= 100 else DEV, "author": "secret" if n >= 100 else "x"}

    fitted, sound = (
        scanner(it, n, facets=facets) for it, n in (("a", range(100)), ("b", range(50, 200)))
    )
    choice = chosen(fitted, sound)
    assert spelled(choice.chosen) == ("any", "a")
    assert choice.chosen.assessment.rates["recall"].value == 0
    assert "the holdout: 100 malicious, 100 benign" in text(choice)
    assert "secret" not in text(choice)


def test_100_benign_skills_cannot_prove_two_percent_and_the_number_that_it_gives_can():
    def on(benign):
        return chosen(scanner("a", range(100), size=(100, benign)), gate="review<=2%")

    few = on(100)
    (need,) = few.needs
    assert (few.is_proven, on(need.needs).is_proven, on(need.needs - 20).is_proven) == (
        False,
        True,
        False,
    )
    assert f"about {need.needs} benign skills would prove review.high<=2%" in text(few)


def test_more_skills_are_not_promised_to_mend_a_scanner_that_is_over_the_budget():
    choice = chosen(scanner("a", range(200), range(100)))
    assert not choice.is_proven
    assert "no number of skills would prove fpr.high<=10%. It takes a better" in text(choice)


def test_a_smaller_run_does_not_silently_shrink_the_others():
    choice = chosen(scanner("a", range(9)), scanner("b", range(9), size=(10, 10)))
    assert "Left out 380 units" in text(choice)


def test_runs_that_cannot_be_joined_are_refused():
    one, other = (scanner(it, range(5), size=(9, 9)) for it in "ab")
    edited = other.with_rows(replace(it, unit=replace(it.unit, digest="x")) for it in other.rows)
    for run, problem in (
        (edited, "different files for"),
        (one.with_info(id="again"), "both of a"),
        (other.with_info(status=Status.STOPPED_EARLY), "no fair sample"),
        (other.with_info(status=Status.INTERRUPTED), "no fair sample"),
        (scanner("b", (), size=(9, 1)), "too few"),
        (scanner("b", (), size=(0, 0)), "share no labelled unit"),
    ):
        with pytest.raises(SetupError, match=problem):
            chosen(one, run)


@pytest.mark.parametrize("gate", ["f1>=0.5", "review>=2%", "review.low<=2%", "recall.delta>=0"])
def test_a_gate_that_cannot_be_proven_is_refused(gate):
    with pytest.raises(SetupError, match="choose takes ceilings"):
        chosen(gate=gate)


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [World(5, scores=False), World(2, benign=4000, largest_family=10)],
    ids=["near", "copies"],
)
def test_a_proven_choice_keeps_its_budget_on_new_data(world):
    seen = trials(world, 40)
    assert seen.proven >= 10
    assert seen.broken <= 0.05 * seen.proven
    assert abs(seen.flattery) < 0.03
