import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.corpora.formats.malskillbench import (
    BEHAVIOR_NAMES,
    VECTORS,
    Attack,
    parse_inventory,
)
from pytest_skillbench.model.unit import KINDS
from support.corpora import (
    INVENTORY,
    by_id,
    labels_of,
    load,
    load_dataset,
    make_malskillbench,
    refusal,
    write_files,
    write_skills,
)
from support.fuzzing import damaged

INVENTORY_PATH = "Dataset/Skills/malware/_source_inventory.txt"


@pytest.fixture
def repo(tmp_path):
    return make_malskillbench(tmp_path / "MalSkillBench")


def attack(unit):
    facets = ("source", "vector", "behavior", "strategy")
    return " ".join(unit.facets.get(facet, "-")[0] for facet in facets)


def test_facets_come_from_the_inventory(repo):
    corpus = load(repo)
    assert {unit.id: attack(unit) for unit in corpus.units} == {
        "benign/12306": "- - - -",
        "benign/1password": "- - - -",
        "benign/weather": "- - - -",
        "malware/1inch": "generated CI B9 function_append",
        "malware/1password": "generated CI B1 new_script_file",
        "malware/3d-games__PI_B10": "generated PI B10 full_camouflage",
        "malware/Accessibility Auditor": "generated PI B5 partial_injection",
        "malware/api-helper": "generated MIXED B3 fetch_run",
        "malware/operation-assistant__v1.0.0": "wild - B3 -",
        "malware/review__MIXED_B8__Download_Execute__20260418_232849": (
            "generated MIXED B8 download_execute"
        ),
        "malware/scanner-case": "test - B2 -",
        "malware/someone__auto-updater": "wild - B4 -",
    }
    unit = by_id(corpus)["malware/1inch"]
    assert unit.facets["behavior_name"] == ("privilege_escalation",)
    assert (unit.label, unit.label_source, unit.presumed) == ("malicious", "inventory", False)
    assert corpus.info.warnings == ()


@pytest.mark.parametrize("place", ["", "Dataset", "Dataset/Skills"])
def test_the_repository_and_its_two_folders_are_the_same_corpus(repo, place):
    corpus = load(repo / place, KINDS)
    assert (corpus.info.format, len(corpus.units)) == ("malskillbench", 19)
    assert corpus.units == load(repo, KINDS).units
    assert {"_meta.json", ".clawhub"} <= set(corpus.units[0].hide)


def test_skills_copied_out_under_another_name_keep_their_inventory(repo, tmp_path):
    copy = shutil.copytree(repo / "Dataset/Skills", tmp_path / "copy")
    assert attack(by_id(load(copy))["malware/1inch"]) == "generated CI B9 function_append"


@pytest.mark.parametrize(
    ("subtree", "count"),
    [
        ("Skills/malware", 9),
        ("Skills/benign", 3),
        ("Skills/malware/1inch", 1),
        ("Codes/Python", 3),
        ("Prompts/indirect-injection", 2),
        ("Prompts/jailbreaks/wild.json", 2),
    ],
)
def test_a_subtree_has_the_same_units_and_says_that_it_is_a_part(repo, subtree, count):
    part, whole = load(repo / "Dataset" / subtree, KINDS), by_id(load(repo, KINDS))
    assert len(part.units) == count
    assert all(unit == whole[unit.id] for unit in part.units)
    assert f"only {subtree}" in part.info.name
    assert part.info.warnings == ()


def test_a_subtree_of_another_kind_names_the_option(repo):
    assert "--skillbench-kinds=prompt" in refusal(load, repo / "Dataset/Prompts")


def test_a_checkout_stands_in_for_the_download_and_its_counts_are_checked(repo, tmp_path):
    corpus = load_dataset(tmp_path, f'path = "{repo.name}"', "malskillbench")
    assert "Expected 3,944 malicious skills, and found 9." in corpus.info.warnings
    assert "academic" in corpus.info.terms.lower()
    assert corpus.info.revision is None  # nobody has checked which commit it is


def test_without_an_inventory_only_a_suffix_gives_facets(repo):
    (repo / INVENTORY_PATH).unlink()
    corpus = load(repo)
    units = by_id(corpus)
    suffixed = units["malware/review__MIXED_B8__Download_Execute__20260418_232849"]
    assert attack(suffixed) == "generated MIXED B8 download_execute"
    assert attack(units["malware/1inch"]) == "- - - -"  # not wild
    assert (suffixed.label_source, units["malware/1inch"].label_source) == ("name", "folder")
    assert "is missing" in corpus.info.warnings[0]


def test_the_inventory_and_the_folders_may_disagree(repo):
    shutil.rmtree(repo / "Dataset/Skills/malware/1inch")
    write_skills(repo, "Dataset/Skills/malware/new__CI_B2")
    corpus = load(repo)
    assert by_id(corpus)["malware/1inch"].content.reason == "missing"
    assert attack(by_id(corpus)["malware/new__CI_B2"]) == "generated CI B2 -"
    assert [it.split(": ")[-1] for it in corpus.info.warnings] == ["new__CI_B2", "1inch"]


def test_a_folder_keeps_its_entry_in_another_unicode_form(repo):
    write_files(repo, {INVENTORY_PATH: f"{INVENTORY}WILD  caf\xe9  <-  wild_malware/a/b"})
    corpus = load(write_skills(repo, "Dataset/Skills/malware/cafe\u0301"))
    assert attack(by_id(corpus)["malware/cafe\u0301"]) == "wild - - -"
    assert corpus.info.warnings == ()


def test_an_inventory_entry_cannot_name_a_path(repo):
    write_files(repo, {INVENTORY_PATH: f"{INVENTORY}WILD  ../benign/weather  <-  wild_malware/a/b"})
    assert len(load(repo).units) == 12


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_inventory_saved_on_windows_reads_the_same(repo, encoding):
    clean = load(repo)
    write_files(repo, {INVENTORY_PATH: INVENTORY.replace("\n", "\r\n").encode(encoding)})
    assert load(repo) == clean


@pytest.mark.parametrize(
    "label_line",
    ["WILD_LABEL  B4  Malware Delivery  a b  <-  elsewhere", "WILD_LABEL  B4  Name  <-  wild/x/y"],
)
def test_a_label_line_joins_by_folder_or_by_origin(label_line):
    inventory = parse_inventory(f"{label_line}\nWILD  a b  <-  wild/x/y")
    assert inventory.attacks == {"a b": Attack("wild", behavior="B4")}


def test_an_unreadable_or_contradicting_line_is_reported():
    inventory = parse_inventory("WILD  a  <-  x\nOTHER  b  <-  y\nTEST  a  <-  z")
    assert inventory.attacks == {"a": Attack("wild")}
    assert [problem[:6] for problem in inventory.problems] == ["line 2", "line 3"]


@given(
    st.dictionaries(
        st.lists(st.text("aB1_.-#é", min_size=1, max_size=6), min_size=1, max_size=3).map(" ".join),
        st.tuples(st.sampled_from(VECTORS), st.sampled_from(list(BEHAVIOR_NAMES))),
        max_size=4,
    )
)
def test_any_folder_name_keeps_its_attack(skills):
    lines = (
        f"GENERATED  {name}  <-  generated_malicious/{vector}/{code}/config+load_20260101_000000"
        for name, (vector, code) in skills.items()
    )
    assert parse_inventory("\n".join(lines)).attacks == {
        name: Attack("generated", *made, "config_load") for name, made in skills.items()
    }


def test_a_damaged_inventory_never_gives_an_unknown_vector():
    for data in damaged(INVENTORY.encode(), 300):
        attacks = parse_inventory(data.decode(errors="replace")).attacks
        assert {it.vector for it in attacks.values()} <= {*VECTORS, None}


def test_a_label_is_presumed_only_where_nothing_gives_one(repo):
    units = load(repo, ["code", "prompt"]).units
    assert [(it.label, it.label_source, it.presumed, attack(it)) for it in units] == [
        ("malicious", "classified", False, "Python CI B6 -"),
        ("malicious", "classified", False, "Python CI B2 -"),
        ("malicious", "collection", True, "Python CI - -"),
        ("malicious", "record", False, "indirect-injection PI - -"),
        ("benign", "record", False, "indirect-injection - - -"),
        ("malicious", "classified", False, "jailbreaks PI B10 -"),
        ("malicious", "collection", True, "jailbreaks PI - -"),
    ]


def test_a_snippet_cannot_choose_its_path_and_no_wrapping_names_its_collection(repo):
    units = load(repo, ["code", "prompt"]).units
    scripts = [name for unit in units for name in unit.content.files if name != "SKILL.md"]
    assert scripts == ["__init__.py", "setup.py", "escape.py"]
    assert len({unit.content.files["SKILL.md"].split("\n\n")[0] for unit in units}) == 1


def test_odd_records_are_reported_and_never_guessed(repo):
    records = [{"text": "a", "label": 0.3}, "text", {"label": 0}, {"text": "b", "jailbreak": False}]
    write_files(repo / "Dataset/Prompts/odd", {"a.json": records, "b.json": '[{"text": "cut'})
    corpus = load(repo / "Dataset/Prompts/odd", ["prompt"])
    assert labels_of(corpus) == {"Prompts/odd/a.json#2": "benign", "Prompts/odd/a.json#3": "benign"}
    assert corpus.units[0].content.reason == "no_text"
    unclear, record, file = corpus.info.warnings
    assert unclear.endswith("Prompts/odd/a.json#0 (0.3)")
    assert record.endswith("1 unreadable record: Prompts/odd/a.json#1")
    assert "1 unreadable file: Prompts/odd/b.json" in file


def test_a_file_of_records_is_not_read_through_a_link_that_leaves(repo, tmp_path):
    write_files(tmp_path, {"private.json": [{"text": "secret"}]})
    (repo / "Dataset/Prompts/jailbreaks/link.json").symlink_to(tmp_path / "private.json")
    corpus = load(repo, ["prompt"])
    assert len(corpus.units) == 4
    assert "link.json" in corpus.info.warnings[0]


def test_a_kind_that_the_checkout_lacks_is_a_warning(repo):
    shutil.rmtree(repo / "Dataset/Codes")
    assert "no code units" in load(repo, KINDS).info.warnings[0]
