import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.corpora.sampling import read_targets, sample
from pytest_skillbench.model.unit import Folder, Label, Unit
from support.corpora import jsonl, refusal, write_files


def unit(unit_id, label=Label.MALICIOUS, path=None, **facets):
    facets = {name: (value,) for name, value in facets.items()}
    return Unit(unit_id, label, Folder(path or f"/corpus/{unit_id}"), facets, "folder")


def population(sizes):
    return [
        unit(f"{vector}-{number:03}", vector=vector, title=f"{vector} {number}")
        for vector, size in sizes.items()
        for number in range(size)
    ]


@given(
    sizes=st.dictionaries(st.sampled_from(["CI", "PI", "MIXED"]), st.integers(1, 40), min_size=1),
    limit=st.integers(1, 60),
    seed=st.integers(),
)
def test_each_label_gets_the_limit_and_each_stratum_its_share(sizes, limit, seed):
    malicious = population(sizes)
    units = malicious + [unit(f"ok-{number}", Label.BENIGN) for number in range(10)]
    chosen = sample(units, limit, seed)
    size = min(limit, len(malicious))
    assert len({it.id for it in chosen}) == len(chosen) == size + min(limit, 10)
    drawn = Counter(it.facets["vector"][0] for it in chosen if it.label is Label.MALICIOUS)
    for vector, count in sizes.items():
        assert abs(drawn[vector] - size * count / len(malicious)) < 1
    assert sample(units[::-1], limit, seed) == chosen


def test_every_unit_has_the_same_chance_whatever_its_name_or_stratum():
    units = population({"CI": 17, "PI": 3})
    samples = [tuple(it.id for it in sample(units, 5, seed)) for seed in range(1000)]
    drawn = Counter(unit_id for each in samples for unit_id in each)
    assert all(190 < drawn[it.id] < 310 for it in units)  # 250, to within 4.4 deviations
    assert len(set(samples)) > 500


@pytest.mark.parametrize("seed", range(3))
def test_a_change_to_one_unit_changes_only_a_few_of_the_sample(seed):
    chance = random.Random(seed)

    def another(number):
        facets = {"vector": "ABC", "behavior": range(15), "source": range(8), "title": range(999)}
        return unit(f"u{number}", **{name: str(chance.choice(it)) for name, it in facets.items()})

    units = [another(number) for number in range(849)]
    before = {it.id for it in sample(units, 50, seed)}
    corpora = [[*units, another(900 + n)] for n in range(10)]
    corpora += [[it for it in units if it.id != gone] for gone in sorted(before)[:10]]
    changed = [len(before - {it.id for it in sample(each, 50, seed)}) for each in corpora]
    assert max(changed) <= 5
    assert sum(changed) / len(changed) < 2


def test_preferred_units_are_drawn_before_any_other():
    units = population({"CI": 30})
    first = {it.id for it in units[:5]}
    assert {it.id for it in sample(units, 3, 0, first)} < first
    assert first < {it.id for it in sample(units, 8, 0, first)}
    assert len(sample(units, 8, 0, first)) == 8


UNITS = [
    unit("case_00011", path="/cache/cases/case_00011"),
    unit("malware/1password"),
    unit("benign/1password"),
    unit("benign/Two Words"),
    unit("7", path="/corpus/skills/seven"),
    unit("007"),
]


@pytest.fixture
def targets(tmp_path):
    return lambda text, name="t.txt": read_targets(
        write_files(tmp_path, {name: text}) / name, UNITS
    )


@pytest.mark.parametrize(
    ("line", "unit_id"),
    [
        ("case_00011", "case_00011"),
        ("scan_workspace/benchmark_full_v1.0/case_00011/", "case_00011"),
        (r"C:\bench\cases\CASE_00011", "case_00011"),
        ("cases/case_00011/SKILL.md", "case_00011"),
        ("Dataset/Skills/malware/1password", "malware/1password"),
        ("  two words\t", "benign/Two Words"),
        ('"benign/Two Words"', "benign/Two Words"),
        ("./skills/seven", "7"),
        ("007", "007"),
    ],
)
def test_a_target_is_an_id_or_a_path(targets, line, unit_id):
    assert targets(f"# A comment\r\n\r\n{line}\r\n".encode("utf-16")) == {unit_id}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", jsonl([{"id": "case_00011", "judgment": "normal"}, {"id": "007"}])),
        ("t.json", {"test_cases": [{"id": "case_00011"}, {"id": "007"}]}),
        ("t.json", ["case_00011", "007"]),
        ("t.csv", "Misses\nID;why\ncase_00011;x\n007;y\n"),
        ("t.csv", "case_00011\n007\n"),
    ],
)
def test_a_table_with_ids_is_a_list_of_targets(targets, name, content):
    assert targets(content, name) == {"case_00011", "007"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7\ncase_00012\n", "line 2: no unit is called 'case_00012'. Did you mean 'case_00011'?"),
        ("malware/Two Words", "no unit is called"),
        ("1password", "could be any of benign/1password, malware/1password"),
        ("# Nothing\n", "names no unit"),
    ],
)
def test_an_unknown_or_ambiguous_target_is_an_error(targets, text, expected):
    assert expected in refusal(targets, text)
