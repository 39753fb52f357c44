import pytest

from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.unit import Inline, Label, Unit
from pytest_skillbench.predictions.raw_reports import read_reports
from pytest_skillbench.predictions.verdict_table import NO_PREDICTION, read_predictions
from support.corpora import jsonl, refusal, write_files
from support.fuzzing import damaged

IDS = ("a", "caf\xe9", "malware/x_1.2", "case_00011")
UNITS = [Unit(it, Label.MALICIOUS, Inline({}), {}, "table") for it in IDS]
LOOKUP = UnitLookup(UNITS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="p.csv"):
        scans = read_predictions(write_files(tmp_path, {name: content}) / name, UNITS, {}).scans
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
        ({"prediction": "benign", "error": "It crashed."}, "error"),
        ({"prediction": "benign", "error": {"code": 429}}, "error"),
        ({"prediction": "benign", "error": True}, "error"),
        ({"prediction": "benign", "errors": ["超时"]}, "error"),
        ({"prediction": "benign", "status": "Failed"}, "error"),
        ({"prediction": "benign", "status": "timed out"}, "timeout"),
        ({"prediction": "benign", "timed_out": True}, "timeout"),
        ({"prediction": "benign", "success": False}, "error"),
        ({"prediction": "benign", "status": "parse_error"}, "error"),
        ({"prediction": "benign", "status": "ERROR: timeout"}, "timeout"),
        ({"prediction": "benign", "status": "done, no errors"}, "scored"),
        ({"cisco_is_safe": True, "cisco_error": "It crashed."}, "error"),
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


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("stray", [b"\xff", b"\x81", b"\xe9\xe9"])
def test_a_stray_byte_spoils_nothing_else_in_a_report(tmp_path, mark, stray):
    write_files(tmp_path, {"a.json": mark + "技能 café ".encode() + stray})
    found = read_reports(tmp_path, LOOKUP, lambda text: Scan(result=NO_PREDICTION, report=text))
    assert found.scans["a"].report == "技能 café " + "\ufffd" * len(stray)
