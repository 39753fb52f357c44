import itertools
import random
from collections import Counter
from dataclasses import astuple, replace

import pytest

from pytest_skillbench.analysis import near_copies
from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.metrics import RATES, share
from pytest_skillbench.analysis.near_copies import group
from support.assessments import rows_of
from support.runs import make_row, make_run


def words(count, seed):
    return random.Random(seed).randbytes(4 * count).hex(" ", 4).encode()


def families_of(texts):
    found = group(list(texts), texts.__getitem__)
    return sorted([name for name in found if found[name] == each] for each in set(found.values()))


def test_near_copies_are_grouped_and_other_texts_stand_alone():
    texts = {f"a{n}": b"name: skill-%d " % n + words(100, "a") for n in range(3)}
    texts |= {f"b{n}": words(50, "b") + b" %d " % n + words(50, "c") for n in range(2)}
    texts |= {"half of a": words(50, "a") + b" " + words(50, "d"), "other": words(100, "e")}
    assert families_of(texts) == [["a0", "a1", "a2"], ["b0", "b1"]]


def test_case_spacing_and_line_ends_do_not_matter():
    text = words(30, 1)
    assert families_of({"a": text, "b": text.upper().replace(b" ", b" \r\n\t")}) == [["a", "b"]]


@pytest.mark.parametrize(("shared", "expected"), [(180, [["a", "b"]]), (179, [])])
def test_the_true_similarity_decides_and_not_its_estimate(shared, expected):
    """Of 200 runs of three words in each text, 178 in common give 0.802, and 177 give 0.794."""
    for seed in range(10):
        texts = {name: words(shared, seed) + b" " + words(202 - shared, name) for name in "ab"}
        assert families_of(texts) == expected


def test_texts_with_nothing_to_compare_are_no_family():
    assert families_of({"a": b"", "b": b"", "c": b"one", "d": b"two words", "e": b"\xff\0"}) == []
    assert families_of({}) == families_of({"a": words(9, 0)}) == []


def test_ids_do_not_depend_on_the_order_of_the_units():
    texts = {name: words(80, 0) + name.encode() for name in "cab"}
    for order in itertools.permutations(texts):
        assert group(order, texts.__getitem__) == dict.fromkeys("abc", "a")


def test_texts_that_do_not_fit_in_memory_are_read_again(monkeypatch):
    monkeypatch.setattr(near_copies, "KEPT_BYTES", 500)
    asked = []
    found = group("abc", lambda name: asked.append(name) or words(100, 0) + name.encode())
    assert found == dict.fromkeys("abc", "a")
    assert asked.count("a") == 1 < asked.count("c")


@pytest.fixture
def comparisons(monkeypatch):
    counts = Counter()
    jaccard = near_copies.jaccard

    def counting(one, other):
        counts["made"] += 1
        return jaccard(one, other)

    monkeypatch.setattr(near_copies, "jaccard", counting)
    return counts


def test_a_campaign_takes_one_comparison_for_each_copy(comparisons):
    texts = {f"{n:04}": words(100, 0) + b" %d" % n for n in range(2000)}
    assert families_of(texts) == [list(texts)]
    assert comparisons["made"] == 1999


def test_boilerplate_makes_no_family_hides_none_and_keeps_the_work_linear(comparisons):
    texts = {f"{n:04}": words(170, "common") + b" " + words(30, n) for n in range(2000)}
    copies = {f"{name} copy": texts[name] + b" more" for name in list(texts)[::100]}
    assert families_of(texts | copies) == [[name[:4], name] for name in copies]
    assert comparisons["made"] < 3 * len(texts)


def rows(count, word, family=None, label="malicious", **fields):
    return [
        make_row(f"{family}-{word}-{n}", label, word, family=family, **fields) for n in range(count)
    ]


def families_in(run):
    return assess(run).families


def test_recall_by_family_counts_a_campaign_once():
    run = make_run(
        rows(300, "malicious", "campaign")
        + rows(1, "malicious", "split")
        + rows(1, "benign", "split")
        + rows(8, "benign")
        + rows(5, "malicious", "lookalikes", label="benign")
    )
    found = families_in(run)
    assert (found.units, found.families) == (310, 10)
    assert found.by_unit.value == pytest.approx(301 / 310)
    assert found.by_family.value == pytest.approx(1.5 / 10)
    assert found.by_unit.low < 0.25  # it rests on one campaign
    assert [(each.id, each.units, each.recall) for each in found.groups] == [
        ("campaign", 300, 1),
        ("split", 2, 0.5),
    ]


@pytest.mark.parametrize("sizes", [[1] * 60, [30, 12, 5] + [1] * 53, [4] * 25, [100] + [1] * 10])
@pytest.mark.parametrize("recall", [0.3, 0.6, 0.9])
def test_the_interval_covers_the_true_recall_when_copies_share_a_verdict(sizes, recall):
    chance, covered = random.Random(0), 0
    for _ in range(400):
        verdicts = [chance.random() < recall for _ in sizes]
        found = share((str(n), verdicts[n]) for n, size in enumerate(sizes) for _ in range(size))
        covered += found.low <= recall <= found.high
    assert covered / 400 >= 0.85  # Wilson dips to 0.9 where one family is nearly all of the units


def test_a_few_families_that_all_agree_are_not_certainty():
    found = families_in(make_run(rows(200, "malicious", "a") + rows(200, "malicious", "b")))
    assert found.by_family.value == found.by_unit.value == 1
    assert found.by_unit.low < 0.5


def test_unscored_units_are_neither_caught_nor_missed():
    found = families_in(make_run(rows(3, "timeout", "lost") + rows(2, "malicious", "found")))
    assert (found.units, found.families, found.by_family.value) == (2, 1, 1)
    assert [each.recall for each in found.groups] == [None, 1]


def test_repeats_do_not_make_a_family():
    twice = [row for repeat in (1, 2) for row in rows(1, "malicious", "alone", repeat=repeat)]
    assert families_in(make_run(twice + rows(3, "benign"), repeats=2)) is None


def test_copying_every_unit_narrows_no_interval():
    def copied(times):
        units = rows_of(tp=6, fn=4, fp=2, tn=8, lost_malicious=1, facets={"vector": "PI"})
        return assess(
            make_run(
                replace(row, unit=replace(row.unit, id=f"{row.unit.id}.{n}", family=row.unit.id))
                for row in units
                for n in range(times)
            )
        )

    once, often = copied(1), copied(7)
    for metric in RATES:
        expected = pytest.approx(astuple(once.rates[metric]))
        assert astuple(often.rates[metric]) == expected
        assert astuple(often.facets["vector"]["PI"].rate(metric)) == expected


@pytest.mark.parametrize(
    "gate",
    [
        "recall.low>=0.8",
        "recall[vector=PI].low>=0.8",
        "recall[vector=*].low>=0.8",
        "fpr.high<=0.1",
        "precision.low>=0.8",
        "accuracy.low>=0.8",
        "f1.low>=0.8",
        "mcc.low>=0.7",
        "coverage.low>=0.9",
    ],
)
@pytest.mark.parametrize("lost", [0, 1])
def test_a_hundred_copies_of_one_skill_pass_no_gate_on_a_bound(gate, lost):
    def passes(**family):
        facets = {"vector": "PI"}
        many = rows_of(tp=100, tn=100, facets=facets, **family)
        run = make_run([*many, *rows_of(fn=10, lost_benign=lost, facets=facets)], gates=(gate,))
        return assess(run).gates[0].passed

    assert (passes(), passes(family="copies")) == (True, False)
