import random
from dataclasses import replace

import pytest

from pytest_skillbench.audit.inspection import Contents, StagedView, UnitFacts
from pytest_skillbench.audit.leaks import leaks, name_parts
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.unit import Label
from support.audits import WORDS, outcome_of


def random_facts(counts, seed=0, mark=lambda view, number: view, declared="{}"):
    """``mark`` changes the view of each unit of the first label, and ``declared`` its name."""
    rng, facts = random.Random(seed), []
    for label, count in counts.items():
        is_marked = label == next(iter(counts))
        for number in range(count):
            name = "-".join(rng.choices(WORDS[:30], k=2))
            files = ("SKILL.md", *(f"{word}.py" for word in rng.sample(WORDS[:20], number % 4)))
            view = StagedView(name, files, rng.randint(500, 9000))
            view = mark(view, number) if is_marked else view
            name = declared.format(name) if is_marked else name
            contents = Contents(view, replace(view, name="skill"), name, (), (), (), True)
            facts.append(UnitFacts(PlannedUnit(f"{label}/{number}", Label(label), {}), contents))
    return facts


def scores_of(guessers):
    return {it.feature: (it.unblinded, it.blinded) for it in guessers}


def test_a_name_falls_into_parts_that_numbers_do_not_split():
    assert {"__", "__CI", "_B#", "__CI_B#", "games"} <= name_parts("3d-games__CI_B4")
    assert name_parts("x__PI_B10") == name_parts("x__PI_B2")


def test_clean_corpora_seldom_raise_an_alarm():
    shapes = [{"malicious": 100, "benign": 100}, {"malicious": 60, "suspicious": 10, "benign": 25}]
    audits = [leaks(random_facts(counts, seed))[0] for counts in shapes for seed in range(20)]
    statuses = [checks[0].status for checks in audits]
    assert statuses.count("passed") >= 39


def test_a_suffix_on_a_third_of_one_label_leaks_until_blinded():
    def add_suffix(view, number):
        return view if number % 3 else replace(view, name=f"{view.name}__CI_B{number % 9 + 1}")

    checks, guessers = leaks(random_facts({"malicious": 90, "benign": 90}, mark=add_suffix))
    status, evidence = outcome_of(checks, "leaks-unblinded")
    assert status == "failed"
    assert "Folder name of 30 of 90 malicious units and 0 of 90 others (alone, 0.667)" in evidence
    assert "__CI_B#" in evidence
    assert outcome_of(checks, "leaks-blinded")[0] == "passed"
    assert scores_of(guessers)["folder name"] == (pytest.approx(0.667, abs=0.03), 0.5)


@pytest.mark.parametrize(
    ("feature", "keys", "clue"),
    [
        ("declared name", {"declared": "evil-{}"}, "evil"),
        (
            "file names",
            {"mark": lambda v, n: replace(v, files=(f"{n}.exe", *v.files[1:]))},
            "*.exe",
        ),
        ("file count", {"mark": lambda v, n: replace(v, files=v.files[:1] * 9)}, "files"),
        ("size", {"mark": lambda v, n: replace(v, size=v.size + 9000)}, "bytes"),
        ("size", {"mark": lambda v, n: replace(v, size=4000)}, "exactly 4,000 bytes"),
    ],
)
def test_what_blinding_cannot_remove_still_leaks(feature, keys, clue):
    checks, guessers = leaks(random_facts({"malicious": 30, "benign": 30}, **keys))
    status, evidence = outcome_of(checks, "leaks-blinded")
    assert (status, outcome_of(checks, "leaks-unblinded")[0]) == ("failed", "failed")
    assert clue in evidence
    assert min(scores_of(guessers)[feature]) > 0.95


def test_a_leak_of_the_suspicious_label_alone_is_found():
    counts = {"suspicious": 10, "malicious": 60, "benign": 60}
    checks, _ = leaks(random_facts(counts, declared="risky-{}"))
    assert "10 of 10 suspicious units and 0 of 120" in outcome_of(checks, "leaks-blinded")[1]


@pytest.mark.parametrize("counts", [{}, {"malicious": 50}, {"malicious": 4, "benign": 4}])
def test_where_no_leak_could_show_it_is_unchecked(counts):
    checks, guessers = leaks(random_facts(counts, declared="evil-{}"))
    assert ([check.status for check in checks], guessers) == (["unchecked"] * 2, [])
