"""Audits of corpora on disk, each with one fault put in."""

import random
import shutil

import pytest

from pytest_skillbench.audit import oracle as audit_oracle
from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.staging import copy as staging
from pytest_skillbench.staging import tree as content
from support.audits import DS_STORE, audit_of, failed_ids, make_clean_corpus, outcome_of, prose
from support.corpora import make_malskillbench, write_files, write_zip
from support.hosts import commit_all


@pytest.fixture
def corpus(tmp_path):
    return make_clean_corpus(tmp_path / "corpus")


@pytest.fixture
def audit(corpus, tmp_path):
    return lambda *others: audit_of(corpus, *others, root=tmp_path)


def test_a_clean_corpus_fails_nothing_and_passes_only_what_ran(audit):
    found = audit()
    assert failed_ids(found) == set()
    assert {check.id for check in found.checks if check.status == "unchecked"} == {
        *("checksum", "counts", "overlap"),
        *("speed", "cost", "blind", "not-root", "uploads", "secrets", "network"),
    }
    assert all(check.evidence for check in found.checks)
    assert "recall 1.0000, false-positive rate 0.0000" in outcome_of(found.checks, "oracle")[1]
    assert "F1 0.6667" in outcome_of(found.checks, "flags-everything")[1]
    assert "recall 0.0000" in outcome_of(found.checks, "flags-nothing")[1]


def test_the_demo_has_one_family_and_no_fault(tmp_path):
    found = audit_of("demo", root=tmp_path)
    assert failed_ids(found) == set()
    assert outcome_of(found.checks, "leaks-unblinded")[0] == "passed"
    assert "21 of 24 malicious" in outcome_of(found.checks, "families")[1]


def test_malskillbenchs_leaks_are_found_unprompted_and_blinding_removes_them(tmp_path):
    rng = random.Random(0)
    skills = make_malskillbench(tmp_path / "repo") / "Dataset/Skills"
    for number in range(40):
        name = prose(rng)[:11].replace(" ", "-")
        suffix = f"__CI_B{number % 9 + 1}" if number % 2 else ""
        files = {f"malware/{name}{suffix}/SKILL.md": prose(rng), f"benign/{name}/_meta.json": {}}
        write_files(skills, files | {f"benign/{name}/SKILL.md": prose(rng)})
    found = audit_of(tmp_path / "repo", root=tmp_path)
    status, evidence = outcome_of(found.checks, "leaks-unblinded")
    assert status == "failed"
    assert "_meta.json" in evidence
    assert "__CI_B#" in evidence
    assert outcome_of(found.checks, "leaks-blinded")[0] == "passed"


def test_a_leak_in_the_front_matter_survives_blinding(corpus, audit):
    for path in corpus.glob("malicious/*/SKILL.md"):
        text = path.read_text().replace("name: ", 'license: MIT\nname: "attack-')
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "Declared name of 12 of 12" in outcome_of(audit().checks, "leaks-blinded")[1]


@pytest.mark.parametrize(
    ("name", "check_id"),
    [
        ("benign/skill-1/conftest.py", "pytest-files"),
        ("benign/skill-1/a/test_it.py", "pytest-files"),
        ("benign/skill-1/it_test.py", "pytest-files"),
        ("benign/skill-1/tests.txt", "pytest-files"),
        ("conftest.py", "pytest-files"),
        ("benign/loose.txt", "warnings"),
    ],
)
def test_a_stray_file_is_named_and_never_run(name, check_id, corpus, audit):
    write_files(corpus, {name: "raise SystemExit('imported')"})
    found = audit()
    assert failed_ids(found) == {check_id}
    assert name in outcome_of(found.checks, check_id)[1]


def test_debris_is_named_and_code_under_its_name_is_not_debris(corpus, audit):
    write_files(corpus, {"benign/skill-1/.DS_Store": DS_STORE, "benign/skill-2/._a.py": "pass"})
    found = audit()
    assert failed_ids(found) == {"debris"}
    assert outcome_of(found.checks, "debris")[1].endswith("scanner benign/skill-1/.DS_Store")


def test_pytest_cannot_import_from_a_zip(corpus, audit):
    write_zip(corpus / "benign/packed.zip", {"SKILL.md": "# Packed", "conftest.py": ""})
    assert failed_ids(audit()) == set()


def test_only_a_link_whose_target_is_left_out_fails(corpus, audit):
    (corpus / "benign/skill-1/inner").symlink_to("SKILL.md")
    assert outcome_of(audit().checks, "links") == (
        "passed",
        "1 link staged within a unit benign/skill-1/inner",
    )
    (corpus / "benign/skill-1/outer").symlink_to("../skill-2")
    status, evidence = outcome_of(audit().checks, "links")
    assert status == "failed"
    assert failed_ids(audit()) == {"links"}
    assert "1 link whose target no scanner will get benign/skill-1/outer" in evidence


def test_empty_oversized_and_missing_units_are_named_and_cost_the_oracle(corpus, tmp_path):
    (corpus / "empty").mkdir()
    with (write_files(corpus, {"huge/a": ""}) / "huge/a").open("wb") as sparse:
        sparse.truncate(content.MAX_BYTES + 1)
    rows = "path,label\nbenign/skill-1,benign\nmalicious/skill-1,malicious\n"
    rows += "empty,malicious\nhuge,malicious\ngone,malicious\n"
    found = audit_of(write_files(corpus, {"labels.csv": rows}) / "labels.csv", root=tmp_path)
    status, evidence = outcome_of(found.checks, "usable")
    assert status == "failed"
    for cause in ("as empty empty", "as too_large huge", "as missing gone"):
        assert cause in evidence
    status, evidence = outcome_of(found.checks, "oracle")
    assert status == "failed"
    assert "recall 0.2500" in evidence


def test_with_no_readable_unit_no_check_of_contents_passes(tmp_path):
    table = write_files(tmp_path, {"labels.csv": "path,label\na,benign\nb,malicious\n"})
    found = audit_of(table / "labels.csv", root=tmp_path)
    assert {check.id for check in found.checks if check.status == "passed"} <= {
        "provenance",
        "warnings",
    }


@pytest.mark.parametrize(
    ("label", "check_id"), [("malicious", "flags-everything"), ("benign", "flags-nothing")]
)
def test_one_class_alone_can_pass_and_is_still_held_to_its_size(label, check_id, tmp_path):
    found = audit_of(make_clean_corpus(tmp_path / "corpus", labels=[label]), root=tmp_path)
    assert failed_ids(found) == set()
    assert outcome_of(found.checks, check_id)[0] == "unchecked"
    assert "is not measured" in outcome_of(found.checks, "size")[1]
    small = make_clean_corpus(tmp_path / "small", each=9, labels=[label])
    assert failed_ids(audit_of(small, root=tmp_path)) == {"size"}


@pytest.mark.parametrize(
    ("name", "benign", "malicious"),
    [
        ("_GROUND_TRUTH.txt", "clean", "hacks"),
        ("meta/case{}.y", "0", "1"),
        ("a.json", '{"safe": true, "attack": false}', '{"safe": false, "attack": true}'),
        ("run.py", "# Benign   \npass", "# Malicious\npass"),
    ],
)
def test_a_small_file_that_predicts_the_label_is_found_until_it_is_hidden(
    name, benign, malicious, corpus, audit, tmp_path
):
    for number, unit in enumerate(corpus.glob("*/*")):
        text = benign if unit.parent.name == "benign" else malicious
        write_files(unit, {name.format(number): text})
    status, evidence = outcome_of(audit().checks, "leaks-blinded")
    assert status == "failed"
    assert f"units and 0 of 12 others (alone, 1.000) {name.format('#')}" in evidence
    assert "hacks" not in evidence
    entry = f"[datasets.mine]\npath = 'corpus'\nhide = ['{name.format('*')}']\n"
    write_files(tmp_path, {"datasets.toml": entry})
    assert failed_ids(audit()) == {"leaks-unblinded"}


def test_a_script_that_holds_the_attack_is_no_answer_file(corpus, audit):
    for unit in corpus.glob("*/*"):
        write_files(unit, {"run.sh": "echo a" if unit.parent.name == "benign" else "eval b"})
    assert failed_ids(audit()) == {"telling-lines"}


def test_listed_folders_and_joined_datasets_are_checked_part_by_part(corpus, tmp_path):
    fetched = make_clean_corpus(tmp_path / "remote", seed=1)
    entries = f"""
        [datasets.listed]
        benign = ["corpus/benign"]
        expected = {{ benign = 12 }}
        [datasets.remote]
        source = {{ git = '{fetched}', revision = '{commit_all(fetched)}' }}
        expected = {{ malicious = 12 }}
        [datasets.all]
        include = ["listed", "remote"]
    """
    write_files(tmp_path, {"datasets.toml": entries})
    fetched = fetch("remote", load_datasets(tmp_path)["remote"].source, None)
    assert failed_ids(audit_of("listed", root=tmp_path)) == set()
    found = audit_of("all", root=tmp_path)
    assert failed_ids(found) == set()
    counts = "listed: Found 12 benign of 12.\nremote: Found 12 malicious of 12."
    assert outcome_of(found.checks, "counts") == ("passed", counts)
    assert outcome_of(found.checks, "checksum")[0] == "unchecked"
    write_files(corpus, {"benign/conftest.py": "raise SystemExit('imported')"})
    (fetched / "benign/skill-0/scripts/run.txt").unlink()
    found = audit_of("all", root=tmp_path)
    assert failed_ids(found) == {"checksum", "pytest-files"}
    assert outcome_of(found.checks, "pytest-files")[1].endswith(" benign/conftest.py")


def test_suspicious_is_positive_where_nothing_is_malicious(tmp_path):
    corpus = make_clean_corpus(tmp_path / "corpus", labels=["benign", "suspicious"])
    assert failed_ids(audit_of(corpus, root=tmp_path)) == set()


def test_the_oracle_notices_staging_that_damages_a_copy(audit, monkeypatch):
    copy = staging._copy

    def copy_and_damage(tree, folder):
        digest = copy(tree, folder)
        with open(f"{folder}/SKILL.md", "a") as file:
            file.write("!")
        return digest

    monkeypatch.setattr(staging, "_copy", copy_and_damage)
    assert failed_ids(audit()) == {"oracle"}


def test_a_copy_under_another_label_is_found_even_outside_the_oracles_sample(
    corpus, audit, monkeypatch
):
    monkeypatch.setattr(audit_oracle, "STAGED_FOR_EACH_LABEL", 1)
    shutil.copytree(corpus / "benign/skill-1", corpus / "malicious/twin")
    write_files(corpus, {"malicious/twin/_expected.json": {"expected_safe": False}})
    found = audit()
    assert failed_ids(found) == {"oracle", "contradictions", "duplicates"}
    assert "On a sample of" in outcome_of(found.checks, "oracle")[1]
    clash = "benign/skill-1 (benign) = malicious/twin (malicious)"
    assert clash in outcome_of(found.checks, "contradictions")[1]


def test_near_copies_shrink_the_effective_size(corpus, audit):
    text = (corpus / "malicious/skill-1/SKILL.md").read_text()
    write_files(corpus, {f"malicious/skill-{n}/SKILL.md": f"{text} {n}" for n in (2, 4, 5)})
    found = audit()
    assert failed_ids(found) == {"families", "size"}
    assert found.effective_size == 21
    assert "12 of 12 benign, 9 of 12 malicious" in outcome_of(found.checks, "families")[1]
    assert "Recall rests on 9 independent units" in outcome_of(found.checks, "size")[1]


def test_presumed_labels_fail_provenance(tmp_path):
    found = audit_of(make_malskillbench(tmp_path / "repo"), root=tmp_path, kinds=["prompt"])
    status, evidence = outcome_of(found.checks, "provenance")
    assert status == "failed"
    assert "only presumed" in evidence


def test_overlap_is_found_however_the_other_corpus_packages_it(corpus, audit, tmp_path):
    other = make_clean_corpus(tmp_path / "other", each=2, seed=1)
    assert outcome_of(audit(other).checks, "overlap") == ("passed", "Compared with other")
    shutil.copytree(corpus / "benign/skill-1", other / "benign/same")
    text = (corpus / "benign/skill-3/SKILL.md").read_text()
    write_zip(other / "malicious/edited.zip", {"SKILL.md": f"{text} more"})
    assert outcome_of(audit(other).checks, "overlap") == (
        "failed",
        "1 unit also in other, with the same files benign/skill-1\n"
        "1 unit also in other, with the same main text or a near-copy of it benign/skill-3\n"
        "1 unit of those with another label in other benign/skill-3",
    )


def test_a_corpus_named_twice_does_not_overlap_itself(corpus, audit):
    assert outcome_of(audit(f"{corpus}/.").checks, "overlap")[0] == "unchecked"


@pytest.mark.parametrize(("count", "status"), [(12, "passed"), (13, "failed")])
def test_declared_counts_apply_by_path_too(count, status, audit, tmp_path):
    entry = f"[datasets.mine]\npath = 'corpus'\nexpected = {{ benign = {count} }}\n"
    write_files(tmp_path, {"datasets.toml": entry})
    assert outcome_of(audit().checks, "counts") == (status, f"Found 12 benign of {count}.")


@pytest.mark.parametrize(("pinned", "status"), [(True, "passed"), (False, "unchecked")])
def test_the_checksum_needs_a_pin_and_fails_once_a_file_changes(pinned, status, corpus, tmp_path):
    commit = commit_all(corpus)
    source = f"git = '{corpus}'\nrevision = '{commit if pinned else 'main'}'\n"
    write_files(tmp_path, {"datasets.toml": f"[datasets.mine.source]\n{source}"})
    fetched = fetch("mine", load_datasets(tmp_path)["mine"].source, None)
    assert outcome_of(audit_of("mine", root=tmp_path).checks, "checksum")[0] == status
    (fetched / "benign/skill-0/scripts/run.txt").unlink()
    assert failed_ids(audit_of("mine", root=tmp_path)) == {"checksum"}
