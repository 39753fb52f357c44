import json
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.reports.scorecard import scorecard, scorecard_text
from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.assessments import corpus_info, hostile_run, lifelike_run, rows_of
from support.runs import make_run


def card_of(run, **options):
    return json.loads(scorecard_text(assess(run, **options)))


def test_it_has_the_promised_keys_with_unrounded_figures():
    rows = [
        *rows_of(tp=62, fn=36, tn=82, reused=True),
        *rows_of(fp=14, tn=3, lost_malicious=2, lost_benign=1, prefix="z-"),
    ]
    card = card_of(make_run(rows, gates=("recall>=0.6",)))
    assert (card["format"], card["planned"], card["run"]["status"]) == (3, 200, "complete")
    failures = dict.fromkeys(("degraded", "auth_failed", "rejected", "error", "not_scanned"), 0)
    assert card["outcomes"] == {"scored": 197, "timeout": 3, **failures}
    assert card["scans"] == {"fresh": 20, "reused": 180}
    assert card["confusion"] == {"tp": 62, "fp": 14, "tn": 85, "fn": 36}
    assert set(card["metrics"]) == {"precision", "recall", "f1", "fpr", "accuracy", "mcc"}
    assert card["metrics"]["recall"] == {
        "value": 62 / 98,
        "low": pytest.approx(0.534, abs=5e-4),
        "high": pytest.approx(0.721, abs=5e-4),
        "worst": 0.62,
        "best": 0.64,
    }
    assert card["three_way"]["coverage"] == 0.985
    assert [(gate["gate"], gate["passed"]) for gate in card["gates"]] == [("recall>=0.6", True)]
    assert "comparison" not in card
    answers = {(unit["outcome"], unit["verdict"]) for unit in card["units"]}
    assert answers == {("scored", "malicious"), ("scored", "benign"), ("timeout", None)}


def test_it_names_neither_the_machine_nor_a_place_on_it():
    run = make_run(rows_of(tp=1), host="build-7", corpus=corpus_info(location="/home/someone"))
    text = scorecard_text(assess(run))
    assert "build-7" not in text
    assert "someone" not in text


def test_each_unit_has_one_line_whatever_its_name():
    assessment = assess(hostile_run('"}, {"id": "\n'))
    text = scorecard_text(assessment)
    assert json.loads(text) == json.loads(json.dumps(scorecard(assessment)))
    assert sum(line.startswith('    {"id": ') for line in text.splitlines()) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_scorecard_compares_as_its_run_does(tmp_path, encoding):
    base, head, path = lifelike_run(60), lifelike_run(60, seed=1), tmp_path / "base.json"
    path.write_text(scorecard_text(assess(base)), encoding=encoding, newline="\r\n")
    from_file = card_of(head, baseline=read_scorecard(path))["comparison"]
    assert from_file == card_of(head, baseline=base)["comparison"]
    assert from_file["fixed"]


def test_repeats_families_and_scan_ids_survive(tmp_path):
    rows = [replace(row, repeat=n) for row in rows_of(tp=2, family="f") for n in (1, 2)]
    run, path = make_run(rows, repeats=2), tmp_path / "base.json"
    path.write_text(scorecard_text(assess(run)))
    assert read_scorecard(path).rows == tuple(replace(row, effort=None) for row in run.rows)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "not a JSON scorecard"),
        (lambda text: "<<<<<<< HEAD\n" + text, "line 1"),
        (lambda text: "[" * 100_000, "not a JSON scorecard"),
        (lambda text: "[]", "not a scorecard"),
        (lambda text: '{"format": 1}', "run: Field required"),
        (lambda text: '{"format": 1, "leaderboard": []}', "is a leaderboard"),
        (lambda text: text.replace('"format": 3', '"format": 4'), "Upgrade"),
        (lambda text: text.replace('"label": "malicious"', '"label": 0.3'), "units.0.label"),
        (lambda text: text.replace('"verdict": "malicious"', '"verdict": null'), "verdict"),
        (lambda text: text.replace('"tp-1"', '"tp-0"'), "each of its 2 planned scans once"),
    ],
)
def test_a_damaged_scorecard_is_refused_with_the_cause(tmp_path, damage, message):
    path = tmp_path / "base.json"
    path.write_text(damage(scorecard_text(assess(make_run(rows_of(tp=2))))))
    with pytest.raises(SetupError, match=message):
        read_scorecard(path)


def test_the_right_reason_and_presumed_labels_survive_without_the_markers(tmp_path):
    rows = [
        replace(row, unit=replace(row.unit, expect=("PAYLOAD",), presumed=True), as_expected=met)
        for row, met in zip(rows_of(tp=2, lost_malicious=1), (True, False, None), strict=True)
    ]
    path = tmp_path / "base.json"
    path.write_text(scorecard_text(assess(make_run([*rows, *rows_of(fn=1)]))))
    card = card_of(read_scorecard(path))
    assert (card["right_reason"]["value"], card["right_reason"]["worst"]) == (1 / 2, 1 / 3)
    assert card["presumed_labels"] == 3
    assert "PAYLOAD" not in path.read_text()
