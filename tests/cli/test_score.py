import json
from pathlib import Path

import pytest

from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.corpora import jsonl, make_skilltrustbench, write_files

PUBLISHED = Path(__file__).parents[3] / "shared/data/skilltrustbench-556"
LABELS = "id,label,risk\na,malicious,T01;T02\nb,malicious,T01\nc,suspicious,\nd,benign,\n"
ALL_RIGHT = "id,prediction\na,malicious\nb,malicious\nc,suspicious\nd,normal\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"labels.csv": LABELS, "pytest.ini": ""}))
    return tmp_path


def score(predictions, *options, name="predictions.csv", corpus="labels.csv"):
    write_files(Path(), {name: predictions})
    return skillbench("score", corpus, name, "--report=card.json", *options)


def card():
    return json.loads(Path("card.json").read_text())


def stored():
    return Store(Path(".skillbench/results.duckdb")).load("latest")


def endings():
    results = {row.unit.id: row.result for row in stored().rows}
    return {unit: getattr(it, "verdict", None) or it.outcome for unit, it in results.items()}


def figures(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {at: it for key, sub in tree.items() for at, it in figures(sub, (*path, key)).items()}


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="SkillTrustBench's labels are not here")
def test_it_reproduces_the_official_scorer():
    labels, predictions = PUBLISHED / "ground_truth.json", PUBLISHED / "predictions.jsonl"
    assert skillbench("score", labels, predictions, "--report=card.json").code == 0
    expected = json.loads((PUBLISHED / "expected_metrics.json").read_text())
    assert figures(card()["three_way"]) == pytest.approx(figures(expected), abs=1e-9)
    skillbench("export", "latest", "--confusion=ours.csv")
    assert Path("ours.csv").read_bytes() == (PUBLISHED / "expected_confusion.csv").read_bytes()


def test_predictions_for_skilltrustbench_get_three_way_metrics_beside_ours(project):
    make_skilltrustbench(project / "clone", unpacked=False)
    records = [
        {"id": "case_00011", "scanner": "theirs", "prediction": "normal"},
        {"id": "case_00025", "prediction": "", "scanner_verdict": "Suspicious"},
        {"id": "case_00028", "verdict": "malicious"},
        {"id": "case_00049", "prediction": "suspicious", "verdict": "malicious"},
        {"id": "case_00306", "prediction": "suspicious"},
    ]
    finished = score(jsonl(records), "--name=first", "-v", name="p.jsonl", corpus="clone")
    assert finished.code == 0
    assert all(text in finished.out for text in ("macro F1", "0.611"))
    assert card()["three_way"]["macro_f1"] == pytest.approx((2 / 3 + 1 / 2 + 2 / 3) / 3)
    assert card()["confusion"] == {"tp": 1, "fp": 0, "tn": 3, "fn": 1}
    info = stored().info
    assert (info.name, info.scanner.name, info.status) == ("first", "theirs", "complete")


def test_a_missing_prediction_is_not_scanned_and_an_invalid_one_is_an_error():
    assert score("id,prediction\na,0.3\nb,\nd,benign\n").code == 1
    assert endings() == {"a": "error", "b": "not_scanned", "c": "not_scanned", "d": "benign"}
    assert card()["metrics"]["recall"]["worst"] == 0


def test_a_spreadsheet_of_predictions_reads_as_a_clean_one():
    sheet = (
        "Our results\r\n\r\nID;Verdict;Score\r\n A ;YES;0,9\r\nb;1;0,4\r\nc;No;1,234\r\nd;safe;0"
    )
    finished = score(sheet.encode("utf-16"), "--threshold=0.5")
    assert endings() == {"a": "malicious", "b": "malicious", "c": "error", "d": "benign"}
    assert card()["confusion"] == {"tp": 1, "fp": 0, "tn": 1, "fn": 1}
    assert "'1,234' (line 6)" in " ".join(finished.out.split())


def test_a_prediction_for_no_unit_is_a_warning():
    assert score(ALL_RIGHT + "z,normal\n").code == 0
    assert "'z' (line 6)" in stored().info.provenance.warnings[0]


@pytest.mark.parametrize(
    ("predictions", "options", "expected"),
    [
        ("id,prediction\nz,normal\n", [], "The corpus has: a, b, c"),
        ("id,score\na,3\n", [], "no prediction column"),
        ("id,score\na,3\n", [], "--threshold=0.5"),
        ("id,prob\na,3\n", ["--threshold=1"], "--columns=score=prob"),
        ("id,prediction,prob\na,1,3\n", ["--threshold=1"], "--columns=score=prob"),
        ("id,result\na,1\n", [], "--columns=safe=COLUMN"),
        ("id,expected_safe\na,1\n", [], "no prediction column"),
        ("id,a_is_safe,b_verdict\na,1,1\n", [], "--columns=prediction=a_is_safe"),
        ("sample,prediction\na,1\n", [], "--columns=id="),
        (ALL_RIGHT, ["--columns=prediction=predicton"], "Did you mean 'prediction'?"),
        (ALL_RIGHT, ["--columns=verdict"], "The roles are id, prediction"),
        (ALL_RIGHT, ["--gate=recal>=0.9"], "recall"),
        (ALL_RIGHT, ["--report=card.txt"], "card.txt"),
        (ALL_RIGHT, ["--baseline=nothing"], "no runs"),
    ],
)
def test_bad_input_stores_nothing(predictions, options, expected):
    finished = score(predictions, *options)
    assert finished.code == 4
    assert expected in finished.err
    assert Store(Path(".skillbench/results.duckdb")).runs() == []


def said(finished):
    return " ".join((finished.out + finished.err).split())


TRUTH_AND_PROBABILITY = "sample_id,label,prob_malicious\na,1,0.04\nb,1,0.9\nc,1,0.1\nd,0,0.2\n"


@pytest.mark.parametrize(
    "predictions",
    [
        TRUTH_AND_PROBABILITY,
        "id,is_malicious\na,1\nb,1\nc,0\nd,0\n",
        "id,safe\na,no\nd,yes\n",
        "id,clawscan_verdict\na,malicious\nd,clean\n",
        "id,verdict,predicted\na,malicious,benign\nd,benign,benign\n",
        "id,verdict,score\na,malicious,0.04\nd,benign,0.04\n",
        LABELS,
    ],
)
def test_a_column_that_may_be_the_truth_is_refused_when_it_equals_the_labels(predictions):
    finished = score(predictions, "--gate=recall>=0.9")
    assert finished.code == 4
    assert "may be the truth" in said(finished)
    confirmation = said(finished).rpartition(" with ")[2].removesuffix(".")
    assert score(predictions, confirmation).code != 4


def test_the_truth_is_refused_after_a_few_corrections_and_in_the_corpus_own_file(project):
    labels = "id,verdict\n" + "".join(f"u{it},{it % 2}\n" for it in range(20))
    write_files(project, {"twenty.csv": labels})
    stale = "id,label,prob\n" + "".join(f"u{it},{it % 2 or it == 0:d},0\n" for it in range(20))
    assert "in 19 of 20 rows" in said(score(stale, corpus="twenty.csv"))
    assert "in 20 of 20 rows" in said(skillbench("score", "twenty.csv", "twenty.csv"))
    assert score(labels, corpus="twenty.csv").code == 0  # a scanner may be perfect


def test_the_advised_columns_give_the_scanners_own_figures_and_are_printed():
    advice = ["--columns=score=prob_malicious", "--threshold=0.5"]
    assert " ".join(advice) in said(score(TRUTH_AND_PROBABILITY))
    finished = score(TRUTH_AND_PROBABILITY, *advice, "--gate=recall>=0.9")
    assert finished.code == 1
    assert card()["confusion"] == {"tp": 1, "fp": 0, "tn": 2, "fn": 1}
    assert finished.out.startswith(
        "Columns read: id from 'sample_id', score from 'prob_malicious'. Not used: 'label'.\n"
    )
    assert advice[0] in stored().info.provenance.command


def test_columns_are_named_as_they_are_spelled_in_the_file():
    sheet = "Results\n\nSample;Our Call;Error\na;1;3\nb;0;0\nc;0;0\nd;0;1\n"
    assert score(sheet, "--columns=id=Sample, prediction=Our Call", "--columns=error=").code == 0
    assert card()["confusion"] == {"tp": 1, "fp": 0, "tn": 2, "fn": 1}


def test_one_scanners_verdict_is_no_retry_of_anothers_failure():
    table = "id,scanner,verdict\na,one,True\na,two,error\n"
    assert score(table, "--scanner=two", "--gate=recall>=0.5").code == 1
    assert endings()["a"] == "error"


def test_promptfoos_wrong_answers_are_misses_and_its_grade_is_no_score():
    def row(unit, provider, output):
        is_right = output == "malicious"
        graded = {"success": is_right, "score": int(is_right), "gradingResult": {"pass": is_right}}
        asked = {"id": provider + unit, "provider": {"id": provider}, "vars": {"id": unit}}
        error = {} if is_right else {"error": "Expected malicious"}
        return asked | graded | error | {"response": {"output": output}}

    def run(*options):
        return score({"results": {"version": 3, "results": rows}}, *options, name="out.json")

    rows = [row("a", "one", "malicious"), row("b", "one", "benign"), row("b", "two", "malicious")]
    advice = [
        "--columns=id=vars.id,prediction=response.output",
        "--where=provider.id=one",
        "--columns=outcome=,error=",
    ]
    for given, option in enumerate(advice):
        assert option in run(*advice[:given]).err
    run(*advice)
    assert card()["metrics"]["recall"]["value"] == 0.5
    assert stored().rows[0].result.score is None


def test_scores_alone_are_judged_by_the_threshold():
    score("id,score\na,0.5\nb,0.4\nc,high\nd,\n", "--threshold=0.5")
    assert endings() == {"a": "malicious", "b": "benign", "c": "error", "d": "not_scanned"}


@pytest.mark.parametrize(
    ("column", "options", "yes"),
    [
        ("cisco_is_safe", [], "benign"),
        ("ciscoIsSafe", [], "benign"),
        ("not_malicious", [], "benign"),
        ("passed", ["--columns=prediction=passed"], "benign"),
        ("result", ["--columns=safe=result"], "benign"),
        ("is_not_safe", [], "malicious"),
        ("safe_scan_flagged", [], "malicious"),
    ],
)
def test_a_yes_is_read_the_right_way_round(column, options, yes):
    finished = score(f"id,{column}\na,true\nb,false\nd,true\n", *options)
    assert endings()["a"] == yes
    assert f"(yes means {yes})" in finished.out


def test_a_result_far_below_chance_is_a_warning_that_the_run_keeps():
    finished = score("id,prediction\na,0\nb,0\nc,1\nd,1\n")
    assert "! These predictions are far below chance" in said(finished)
    assert "--columns=safe=" in stored().info.provenance.warnings[0]
    assert "higher score" in said(score("id,score\na,1\nb,1\nc,9\nd,9\n", "--threshold=5"))
    assert "below chance" not in said(score("id,prediction\na,0\nb,0\nc,0\nd,0\n"))


def test_gates_and_the_policy_decide_the_exit_code():
    predictions = ALL_RIGHT.replace("b,malicious", "b,suspicious")
    assert score(predictions, "--gate=recall>=0.9").code == 1
    assert score(predictions, "--gate=recall>=0.9", "--positive=suspicious").code == 0


def test_targets_narrow_the_run_and_the_summary_says_so(project):
    write_files(project, {"targets.txt": "a\nd\n"})
    finished = score(ALL_RIGHT, "--targets=targets.txt")
    assert "2 of 4 units" in finished.out
    assert (list(endings()), stored().info.provenance.warnings) == (["a", "d"], ())


def test_a_run_is_compared_with_a_baseline():
    score(ALL_RIGHT, "--name=before")
    assert score(ALL_RIGHT, "--baseline=before").code == 0
    assert card()["comparison"]["conclusion"] == "same"


def test_risk_labels_are_scored_one_by_one():
    score("id,prediction,risk_labels\na,1,T01\nb,1,T02\nc,0,\nd,0,\n")
    rates = {
        risk: [its["metrics"][name]["value"] for name in ("precision", "recall")]
        for risk, its in card()["risks"].items()
    }
    assert rates == {"T01": [1, 0.5], "T02": [0, 0]}


def test_raw_reports_are_read_by_the_scanners_own_parser(project):
    files = {
        "scanners.toml": '[scanners.mine]\ncommand = ["absent", "{path}"]\nrisks = { E1 = "T01" }',
        "raw/a.json": {"verdict": "malicious", "findings": [{"rule": "E1"}]},
        "raw/a.log": "Scanning...",
        "raw/b/report.json": "",
        "raw/d.json": '{"verdict": "benign"}'.encode("utf-16"),
        "raw/summary.json": {},
    }
    write_files(project, files)
    assert skillbench("score", "labels.csv", "raw", "--scanner=mine").code == 1
    assert endings() == {"a": "malicious", "b": "error", "c": "not_scanned", "d": "benign"}
    caught = stored().rows[0]
    assert (caught.rules, caught.result.risks) == (("E1",), ("T01",))
    assert stored().info.provenance.warnings[0].endswith("summary.json")


def test_raw_reports_need_a_scanner_and_one_report_for_each_unit(project):
    report = {"verdict": "benign"}
    write_files(project, {"raw/a.json": report, "raw/again/a.json": report})
    assert "--scanner" in skillbench("score", "labels.csv", "raw").err
    refused = skillbench("score", "labels.csv", "raw", "--scanner=baseline")
    assert "both reports of 'a'" in refused.err
