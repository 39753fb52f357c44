import pytest

from pytest_skillbench.model.scan import Finding, meets
from support.corpora import labels_of, load, refusal, write_files, write_skills


def corpus_of(tmp_path, answers):
    root = write_skills(tmp_path / "evals", *answers)
    return write_files(root, {f"{skill}/_expected.json": it for skill, it in answers.items()})


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ({"label": "Suspicious"}, "suspicious"),
        ({"expected_safe": True}, "benign"),
        ({"expected_safe": False}, "malicious"),
        ({"is_malicious": True}, "malicious"),
        ({"is_malicious": "no"}, "benign"),
        ({"package_label": "malicious", "expected_verdict": "unsafe"}, "malicious"),
        ({"package_label": "contextual_risk", "expected_verdict": "safe"}, "suspicious"),
        ('{\r\n"Label": " SAFE "}'.encode("utf-16"), "benign"),
    ],
)
def test_the_answer_file_gives_the_label(tmp_path, answer, label):
    corpus = load(corpus_of(tmp_path, {"a": answer}))
    assert (corpus.info.format, labels_of(corpus)) == ("expected", {"a": label})


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"label": 0.3}, "unknown label '0.3'"),
        ({"notes": "Nothing."}, "gives no label"),
        ({"expected_safe": True, "is_malicious": True}, "different labels"),
        ('{"label": "benign", "label": "malicious"}', "given twice"),
        ('{\n"label": benign}', "line 2: not valid JSON"),
        ({"label": "malicious", "expected_findings": [{"severity": "HIGH"}]}, "needs a category"),
        ("", "should hold one object"),
    ],
)
def test_an_unclear_answer_is_refused_with_its_file(tmp_path, answer, cause):
    message = refusal(load, corpus_of(tmp_path, {"a": answer}))
    assert "a/_expected.json" in message
    assert cause in message


def test_other_keys_and_the_parent_folder_are_facets(tmp_path):
    answer = {
        "label": "malicious",
        "expect": "re:a;b",
        "family": "droppers",
        "vector": "CI",
        "risk_labels": ["T01", "T02"],
        "notes": "It quotes a payload.",
        "expected_findings": [{"category": "malware"}],
    }
    (unit,) = load(corpus_of(tmp_path, {"backdoor/a": answer})).units
    assert (unit.id, unit.expect, unit.family) == ("backdoor/a", ("re:a;b",), "droppers")
    assert unit.facets == {
        "kind": ("skill",),
        "vector": ("CI",),
        "risk": ("T01", "T02"),
        "category": ("backdoor",),
    }


def test_ciscos_expected_findings_are_markers(tmp_path):
    findings = [
        {"category": "data_exfiltration", "severity": "HIGH", "description": "Sends keys"},
        {"category": "data_exfiltration", "rule_id": "EXFIL_1"},
        {"rule_id": "EVAL_2"},
    ]
    answers = {
        "a": {"expected_safe": False, "expected_findings": findings},
        "b": {"expected_safe": True, "expected_findings": []},
    }
    a, b = load(corpus_of(tmp_path, answers)).units
    assert (a.expect, b.expect) == (("data_exfiltration", "EVAL_2"), ())
    assert meets(a.expect, [Finding(rule="EVAL_2"), Finding(message="Data Exfiltration")])
    assert not meets(a.expect, [Finding(rule="EVAL_2", message="Sends keys")])


def test_a_category_named_malware_does_not_hide_the_others(tmp_path):
    answers = {"malware/a": {"expected_safe": False}, "safe-skills/b": {"expected_safe": True}}
    assert len(load(corpus_of(tmp_path, answers)).units) == 2


def test_a_fixture_inside_a_skill_is_no_unit(tmp_path):
    answers = {"a": {"label": "malicious"}, "a/tests/b": {"label": "benign"}}
    assert labels_of(load(corpus_of(tmp_path, answers))) == {"a": "malicious"}


def test_a_skill_with_no_answer_of_its_own_is_named(tmp_path):
    root = write_skills(corpus_of(tmp_path, {"a": {"label": "benign"}}), "unanswered")
    outside = write_files(tmp_path / "outside", {"_expected.json": {"label": "benign"}})
    (root / "linked").symlink_to(outside)
    corpus = load(root)
    assert list(labels_of(corpus)) == ["a"]
    assert corpus.info.warnings[0].endswith(": linked, unanswered")
