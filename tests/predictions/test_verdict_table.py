import re

import pytest

from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.unit import Inline, Label, Unit
from pytest_skillbench.predictions.columns import parse_columns
from pytest_skillbench.predictions.scoring import read_reports
from pytest_skillbench.predictions.verdict_table import NO_PREDICTION, read_predictions
from pytest_skillbench.scanners.adapters.command import Command
from support.corpora import jsonl, refusal, write_files
from support.fuzzing import damaged

IDS = ("a", "caf\xe9", "malware/x_1.2", "case_00011")
UNITS = [Unit(it, Label.MALICIOUS, Inline({}), {}, "table") for it in IDS]
LOOKUP = UnitLookup(UNITS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="p.csv", columns=(), **choices):
        file = write_files(tmp_path, {name: content}) / name
        scans = read_predictions(file, UNITS, parse_columns(columns), **choices).scans
        return {unit_id: scan.result for unit_id, scan in scans.items()}

    return read


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"prediction": "malicious", "outcome": "timeout"}, "timeout"),
        ({"prediction": "scan_error"}, "error"),
        ({"prediction": {"level": "high"}}, "error"),
        ({"prediction": 0.3}, "error"),
        ({"prediction": None, "error": "It crashed."}, "error"),
        ({"prediction": "benign", "exception": {"code": 429}}, "error"),
        ({"prediction": "benign", "scan_status": "Failed"}, "error"),
        ({"prediction": "benign", "error": "It crashed.", "status": "error"}, "error"),
        ({"prediction": "benign", "status": "timed out"}, "timeout"),
        ({"prediction": "benign", "timed_out": True}, "timeout"),
        ({"prediction": "benign", "status": "parse_error"}, "error"),
        ({"prediction": "benign", "status": "ERROR: timeout"}, "timeout"),
        ({"prediction": "benign", "status": "done, no errors"}, "scored"),
        ({"prediction": "benign", "aig_verdict": "", "aig_error": "It crashed."}, "scored"),
        ({"prediction": None}, "not_scanned"),
        ({"verdict": "", "label": "malicious"}, "not_scanned"),
    ],
)
def test_a_failure_is_never_a_verdict(read, fields, outcome):
    assert read(jsonl([{"id": "a", **fields}]), "p.jsonl")["a"].outcome == outcome


@pytest.mark.parametrize(
    ("typed", "score"),
    [
        ("0,125", 0.125),
        ("1,250.5", 1250.5),
        ("1.250,5", 1250.5),
        ("1\xa0250,5", 1250.5),
        ("\uff10\uff0e\uff15", 0.5),
        ("1,250", None),
        ("NaN", None),
        ("1e999", None),
    ],
)
def test_a_score_is_read_as_typed_or_not_at_all(read, typed, score):
    result = read(f"id;prediction;score\na;malicious;{typed}\n")["a"]
    assert (result.verdict, result.score) == ("malicious", score)


@pytest.mark.parametrize("nothing", [None, "", False, 0, "None", "NaN", "N/A", "-", [], {}])
def test_an_error_column_that_holds_no_error_changes_nothing(read, nothing):
    record = {"id": "a", "prediction": "normal", "error": nothing, "status": "rejected"}
    assert read(jsonl([record]), "p.jsonl")["a"].verdict == "benign"


@pytest.mark.parametrize(
    "fields",
    [
        {"error": "Expected benign"},
        {"error": True, "timed_out": False},
        {"errors": ["超时"]},
        {"error_type": "FN"},
        {"cisco_error": "It crashed."},
        {"status": "Failed"},
        {"success": False},
        {"success": False, "error": "Expected benign", "status": "done"},
    ],
)
def test_a_failure_that_may_be_a_wrong_answer_is_refused_and_either_advice_settles_it(read, fields):
    records = [{"id": "a", "prediction": "benign", **fields}]
    content = jsonl([*records, {"id": "case_00011", "prediction": "benign", "timed_out": True}])
    advice = re.findall(r"--columns=(\S+)\.", refusal(read, content, "p.jsonl"))
    endings = [[it.outcome for it in read(content, "p.jsonl", [each]).values()] for each in advice]
    assert endings == [["error", "timeout"], ["scored", "timeout"]]


@pytest.mark.parametrize("column", ["model", "config", "rule_set", "Scanner Version", "repeat"])
def test_a_column_that_tells_two_rows_apart_is_no_retry(read, column):
    content = f"id,{column},verdict\na,one,True\na,two,error\n"
    named = re.search(r"--where=(\w+)=one", refusal(read, content))[1]
    assert read(content, where={named: "one"})["a"].verdict == "malicious"
    assert read(content, where={column: "TWO"})["a"].outcome == "error"
    assert "It has: 'one'" in refusal(lambda: read(content, where={column: "three"}))


def test_a_table_of_several_scanners_needs_a_choice_even_if_they_share_no_unit(read):
    content = "id,scanner,verdict\na,one,True\ncase_00011,two,error\n"
    assert "--scanner=one" in refusal(read, content)
    assert list(read(content, scanner="two")) == ["case_00011"]


def test_one_scanners_rows_are_not_taken_for_anothers(read):
    content = "id,scanner,verdict\na,x,malicious\n"
    assert "no row whose scanner is 'y'" in refusal(lambda: read(content, scanner="y"))
    assert list(read(content, scanner="X")) == ["a"]


def test_a_score_that_repeats_a_pass_or_fail_is_no_danger_score(read):
    def scores(second, *columns):
        content = f"id,verdict,success,score\na,benign,true,1\ncase_00011,benign,false,{second}\n"
        return [it.score for it in read(content, columns=["outcome=", *columns]).values()]

    assert scores(0) == [None, None]
    assert scores(0, "score=score") == [1, 0]
    assert scores(0.4) == [1, 0.4]


def test_a_retry_may_differ_in_its_time_and_in_what_a_failure_leaves_empty(read):
    content = "id,attempt,seconds,files,prediction\na,1,60,,timeout\na,2,3,7,malicious\n"
    assert read(content)["a"].verdict == "malicious"


def test_a_nested_field_may_be_inside_a_list_or_inside_json_text(read):
    record = {"testCase": {"ids": ["a"]}, "response": {"output": '{"verdict": "malicious"}'}}
    columns = ["id=testCase.ids.0,prediction=response.output.verdict"]
    assert read(jsonl([record]), "p.jsonl", columns)["a"].verdict == "malicious"


def test_an_id_matches_in_another_unicode_form(read):
    assert list(read("id,prediction\ncafe\u0301,normal\n")) == ["caf\xe9"]


def test_a_retry_replaces_a_failure_and_two_verdicts_are_refused(read):
    retried = "id,prediction\na,scan_error\na,malicious\na,malicious\na,scan_error\n"
    assert read(retried)["a"].verdict == "malicious"
    message = refusal(read, retried + "a,normal\n")
    assert "line 6: 'a' already has another prediction, at line 3" in message


def test_a_damaged_file_gives_predictions_or_a_message(read):
    record = {"id": "a", "prediction": "normal", "score": 1, "risks": ["T01"], "scanner": "x"}
    endings = set()
    for data in damaged(jsonl([record]).encode(), 200):
        try:
            endings |= {result.outcome for result in read(data, "p.jsonl").values()}
        except SetupError:
            endings.add("refused")
    assert {"scored", "refused"} <= endings <= {"scored", "error", "not_scanned", "refused"}


@pytest.mark.parametrize(
    ("report", "unit_id"),
    [
        ("malware/x_1.2.json", "malware/x_1.2"),
        ("malware/x_1.2", "malware/x_1.2"),
        ("malware__x_1.2.json", "malware/x_1.2"),
        ("malware_x_1.2.json", "malware/x_1.2"),
        ("x_1.2.sarif", "malware/x_1.2"),
        ("malware/x_1.2/a.json", "malware/x_1.2"),
        ("run/cisco-case_00011-final.json", "case_00011"),
    ],
)
def test_a_reports_path_names_its_unit(tmp_path, report, unit_id):
    write_files(tmp_path, {report: "benign"})
    scans = read_reports(tmp_path, LOOKUP, lambda text: Scan(result=Scored(verdict=text))).scans
    assert list(scans) == [unit_id]


FOUND = '{"verdict": "malicious"}'
LINES = {"format": "jsonl", "verdict": "[].verdict"}


@pytest.mark.parametrize(
    ("files", "table", "expected"),
    [
        ({"a.out": FOUND, "a.err": ""}, {}, "malicious"),
        ({"a.out": FOUND, "a.err": "Scanning...", "a.rc": "0", "a.time": ""}, {}, "malicious"),
        ({"a/stdout": FOUND, "a/stderr": '{"verdict": "benign"}'}, {}, "malicious"),
        ({"a/report.json": FOUND, "a/meta.json": "{}"}, {}, "malicious"),
        ({"a.log": FOUND, "a.err": ""}, LINES, "malicious"),
        ({"a.out": "", "a.err": "Scanning..."}, {}, "error"),
        ({"a.out": "", "a.err": "Scanning..."}, LINES, "benign"),
        ({"a.out": "", "a.err": "Error: no rules"}, LINES, "error"),
    ],
)
def test_of_a_units_files_the_report_is_read(tmp_path, files, table, expected):
    reader = Command(command=["acme", "{path}"], **table).report_reader()
    result = read_reports(write_files(tmp_path, files), LOOKUP, reader.read).scans["a"].result
    assert getattr(result, "verdict", result.outcome) == expected


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("stray", [b"\xff", b"\x81", b"\xe9\xe9"])
def test_a_stray_byte_spoils_nothing_else_in_a_report(tmp_path, mark, stray):
    write_files(tmp_path, {"a.json": mark + "技能 café ".encode() + stray})
    found = read_reports(tmp_path, LOOKUP, lambda text: Scan(result=NO_PREDICTION, report=text))
    assert found.scans["a"].report == "技能 café " + "\ufffd" * len(stray)
