import random
from itertools import combinations

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.analysis.holdout import chance_of_so_few
from support.assessments import corpus_info, rows_of
from support.runs import make_row, make_run

CORPUS = corpus_info(holdout=True)


def run_of(dev, held, *, family=None):
    """Each part is (caught, positives), beside ten cleared units."""
    rows = []
    for part, (caught, positives) in (("dev", dev), ("holdout", held)):
        facets = {"part": part}
        rows += rows_of(tn=10, prefix=part, facets=facets)
        for n in range(positives):
            word = "malicious" if n < caught else "benign"
            own = family if part == "dev" else None
            rows.append(make_row(f"{part}-{n}", "malicious", word, facets=facets, family=own))
    return make_run(rows, corpus=CORPUS)


def test_the_chance_is_that_of_dealing_the_families_every_way():
    for hits in range(10):
        deals = [sum(it < hits for it in held) for held in combinations(range(9), 4)]
        for held_hits in set(deals):
            share = sum(each <= held_hits for each in deals) / len(deals)
            assert chance_of_so_few(held_hits, 4, hits - held_hits, 5) == pytest.approx(share)


@pytest.mark.parametrize(
    ("base", "head", "answer", "conclusion"),
    [
        ([(10, 30), (5, 15)], [(30, 30), (5, 15)], "no", "inconclusive"),
        ([(10, 30), (5, 15)], [(30, 30), (6, 15)], "no", "inconclusive"),
        ([(10, 30), (5, 15)], [(12, 30), (5, 15)], "unproven", "inconclusive"),
        ([(10, 30), (5, 15)], [(14, 30), (4, 15)], "unproven", "inconclusive"),
        ([(10, 30), (0, 0)], [(30, 30), (0, 0)], "unproven", "inconclusive"),
        ([(10, 30), (5, 15)], [(20, 30), (9, 15)], "yes", "better"),
        ([(0, 200), (0, 100)], [(160, 200), (60, 100)], "partly", "better"),
        ([(10, 30), (15, 15)], [(12, 30), (15, 15)], "nothing_to_fix", "better"),
    ],
)
def test_better_needs_a_gain_on_the_holdout(base, head, answer, conclusion):
    found = compare(run_of(*base), run_of(*head))
    assert ([it.answer for it in found.carry_over], found.conclusion) == ([answer], conclusion)


def test_one_family_is_one_piece_of_evidence_however_large():
    base, head = (run_of((caught, 40), (0, 10), family="f") for caught in (0, 40))
    (found,) = compare(base, head).carry_over
    assert (found.answer, found.dev.fixed) == ("unproven", 1)
    assert found.p_value == pytest.approx(1 / 11)
    assert assess(head).holdout.gaps == ()


def test_a_unit_that_the_base_had_in_sight_is_no_evidence():
    base, head = (
        make_run([make_row("moved", "malicious", word, facets={"part": part})], corpus=CORPUS)
        for word, part in (("benign", "dev"), ("malicious", "holdout"))
    )
    assert compare(base, head).conclusion == "inconclusive"


@pytest.mark.parametrize("families", [8, 40, 300])
def test_a_change_made_blind_is_seldom_called_out(families):
    chance, called = random.Random(families), 0
    for _ in range(1000):
        dealt = [(chance.random() < 0.3, chance.random() < 0.5) for _ in range(families)]
        held, dev = (
            [fixed for is_held, fixed in dealt if is_held is side] for side in (True, False)
        )
        called += chance_of_so_few(sum(held), len(held), sum(dev), len(dev)) <= 0.05
    assert called <= 50


def test_the_grade_is_never_above_the_holdouts_own():
    fitted = assess(run_of((40, 40), (3, 10)))
    assert fitted.rates["recall"].value == 0.86
    assert (fitted.grade.letter, [it.metric for it in fitted.holdout.gaps]) == ("D", ["recall"])
    assert assess(run_of((20, 40), (10, 10))).grade.letter == "B"
    assert assess(run_of((40, 40), (0, 0))).grade is None
