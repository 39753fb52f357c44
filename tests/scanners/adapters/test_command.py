import json
import sys

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding
from pytest_skillbench.scanners.registry import ScannerMissingError
from support.model_server import KEY
from support.scanners import ASKER, Rig, ended, is_running

VERDICT = """echo '{"verdict": "malicious"}'"""
AUTH = {"failures": {"auth_failed": "HTTP 401", "degraded": r"\d of \d calls failed"}}
ERROR = {"error": "error"}
CODES = {"format": "exit_code", "verdicts": {"0": "benign", "1": "malicious"}}
GRADED = CODES | {"verdicts": {"0": "benign", "1": "suspicious", "2": "malicious"}}
GREP = CODES | {"verdicts": {"0": "malicious", "1": "benign"}}
IF_BAD = 'test -e "$1/bad" &&'
LINE = """echo '{"rule": "R1", "severity": "malicious"}'"""
LINES = {"format": "jsonl", "verdict": "[].severity", "exit_codes": [0, 1]}


def shell(rig, script, *arguments, **table):
    return rig.scanner(command=["sh", "-c", script, "sh", "{path}", *arguments], **table)


@pytest.mark.parametrize(
    ("script", "table", "expected", "message"),
    [
        (f"echo chatter >&2; {VERDICT}", {}, "malicious", None),
        ("echo why >&2; exit 1", {}, "error:exit_code", "exited with code 1. why"),
        ("exit 1", {"exit_codes": [0, 1]}, "error:empty_report", "no report"),
        (f"{VERDICT}; exit 1", {}, "error:exit_code:1", "code 1"),
        (f"{VERDICT}; exit 1", {"exit_codes": [0, 1]}, "malicious", None),
        (f"{VERDICT}; kill -SEGV $$", {}, "error:crashed", "SIGSEGV"),
        ("echo why >&2", {}, "error:empty_report", "no report. why"),
        ("""echo '{"outcome": "rejected"}'; exit 2""", {}, "rejected:reported", "rejected"),
        ("echo 'got HTTP 401 back' >&2; exit 2", AUTH, "auth_failed:pattern", "got HTTP 401 back"),
        ("echo 'HTTP 401'; exit 2", AUTH, "auth_failed:pattern", "HTTP 401"),
        (f"{VERDICT}; echo '1 of 4 calls failed' >&2", AUTH, "degraded:pattern", "1 of 4"),
        ("exit 0", CODES, "benign", None),
        ("exit 1", CODES, "error:crashed", "and with 1 for a harmless skill"),
        ("exit 3", CODES | {"verdicts": {"3": "suspicious"}}, "error:crashed", "harmless"),
        (f"{IF_BAD} exit 1; exit 7", CODES, "error:exit_code", "on a harmless skill too"),
        (f"{IF_BAD} exit 2; exit 1", GRADED, "malicious", None),
        (f"{IF_BAD} exit 1; exit 2", GRADED, "error:crashed", "harmless"),
        (f"{IF_BAD} exit 0; exit 1", GREP, "malicious", None),
        ("exit 1", GREP, "benign", None),
        ("echo 'acme: cannot open the rules' >&2; exit 1", GREP, "error:exit_code", "the rules"),
        ("""echo '{"errors": ["no rules"]}'""", CODES, "error:reported", "no rules"),
        ("echo scanned 2 files >&2", LINES, "benign", None),
        (f"{LINE}; echo; {LINE}; exit 1", LINES, "malicious", None),
        ("exit 1", LINES, "error:exit_code", "code 1"),
        ("echo 'Error: no rules' >&2", LINES, "error:exit_code", "no rules"),
        (f"{LINE}; echo '{{'", LINES, "error:unreadable_report", "not JSON"),
        ("""echo '{"msg": "starting"}'""", LINES, "error:unknown_shape", "a verdict"),
        ("echo '[]'", LINES, "error:unknown_shape", "on each line"),
        ("exit 2", CODES, "error:exit_code", "code 2"),
        ("echo HTTP 401; exit 1", CODES | AUTH, "auth_failed:pattern", "HTTP 401"),
        ("""echo '{"error": "no rules"}'""", CODES | ERROR, "error:reported", "no rules"),
        ("""echo '{"error": null}'""", CODES | ERROR, "benign", None),
        ("exit 0", CODES | ERROR, "benign", None),
        ("echo words", CODES | ERROR, "error:unreadable_report", "The key error"),
        ("yes", {}, "error:output_too_large", "32 MB"),
        ("yes >&2", {}, "error:output_too_large", "32 MB"),
        (f"cat; {VERDICT}", {}, "malicious", None),
    ],
)
def test_exit_codes_and_patterns_decide_the_outcome(rig, script, table, expected, message):
    scan = rig.scan(shell(rig, script, **table), rig.skill({"bad": ""}))
    assert ended(scan) == expected
    assert message is None or message in scan.result.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import not_installed", "error:crashed"),
        ("def broken(:", "error:crashed"),
        ("os.path.exists(sys.argv[1] + '/bad') and 1 / 0", "error:crashed"),
        ("sys.exit(f'{os.getpid()}: no rules to scan {sys.argv[1]} with')", "error:crashed"),
        ("import argparse; argparse.ArgumentParser().parse_args()", "error:crashed"),
        (
            "sys.exit('error: it is bad' if os.path.exists(sys.argv[1] + '/bad') else 0)",
            "malicious",
        ),
        ("sys.exit('no rules for ' + os.path.basename(sys.argv[1]))", "error:crashed"),
        ("print('Error: cannot load the rules'); sys.exit(1)", "error:crashed"),
        (
            "print('Traceback (most recent call last):')\n"
            "sys.exit(os.path.exists(sys.argv[1] + '/bad'))",
            "malicious",
        ),
        ("print('1 finding'); sys.exit(1)", "error:crashed"),
    ],
)
def test_a_crash_is_not_a_catch(rig, source, expected):
    verdicts = {"0": "benign", "1": "malicious", "2": "malicious"}
    scanner = rig.script(source, format="exit_code", verdicts=verdicts)
    assert ended(rig.scan(scanner, rig.skill({"bad": ""}))) == expected


def test_a_scanner_that_breaks_during_a_run_catches_nothing_from_then_on(rig):
    rules = rig.root / "rules"
    rules.touch()
    with rig.session(
        shell(rig, f"test -e rules || exit 1; {IF_BAD} exit 1; exit 0", **CODES)
    ) as it:
        assert ended(it.scan(rig.skill({"bad": ""}), 60)) == "malicious"
        rules.unlink()
        assert ended(it.scan(rig.skill({"bad": ""}), 60)) == "error:crashed"


@pytest.mark.slow
def test_a_probes_model_call_is_paid_for_once_and_counted(project, model):
    project.environment["MOCK_KEY"] = KEY
    source = ASKER + "import sys\nscan(sys.argv[1])\nsys.exit('word-count' not in sys.argv[1])"
    project.write("scan.py", source)
    Rig(project.path).configure(
        command=[sys.executable, "-S", "scan.py", "{path}"],
        provider="openai-compatible",
        model="mock",
        base_url=model.url,
        key_variable="MOCK_KEY",
        base_url_variable="MOCK_URL",
        sandbox=False,
        **CODES,
    )
    project.skills({f"malicious/m{number}": number for number in range(3)})
    session = project.pytest("--skillbench=corpus", "--skillbench-scanner=mine")
    assert "caught (TP) 3" in session.text
    rows = project.store.load("latest").rows
    assert [row.result.verdict for row in rows] == ["malicious"] * 3
    assert sum(row.effort.live_calls for row in rows) == len(model.scans) == 4


def test_a_password_that_is_a_plain_word_is_masked_in_logs_but_changes_no_finding(rig, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "password")
    found = {"rule": "hardcoded-password", "file": "password.txt", "message": "A password"}
    report = {"verdict": "malicious", "findings": [found], "risks": ["password"]}
    scan = rig.scan(shell(rig, f"echo '{json.dumps(report)}'; echo using password >&2"))
    assert (scan.findings, scan.result.risks) == ((Finding(**found),), ("password",))
    assert scan.log == "using ***"


def test_a_report_that_a_crash_cut_short_is_not_scored(rig):
    scanner = rig.script("""print('{"verdict": "benign"}'); 1 / 0""", exit_codes=[0, 1])
    assert ended(rig.scan(scanner)) == "error:crashed"


def test_a_secret_in_the_command_or_in_json_escapes_is_stored_nowhere(rig, monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "from/the/environment")
    source = r"""
        said = [sys.argv[-1], os.environ["ACME_TOKEN"]]
        print(json.dumps({"verdict": "benign", "findings": said}).replace("/", "\/"))
    """
    scanner = rig.script(source, "--api-key", "typed/in/the/file")
    scan = rig.scan(scanner)
    assert [each.message for each in scan.findings] == ["***", "***"]
    assert "typed" not in scanner.info.model_dump_json() + scan.report
    assert "environment" not in scan.report


def test_a_degraded_answer_is_stored(rig):
    scan = rig.scan(shell(rig, f"{VERDICT}; echo 1 of 4 calls failed >&2", **AUTH))
    assert (scan.result.said, scan.report) == ("malicious", '{"verdict": "malicious"}\n')


def test_an_output_file_is_read_and_never_serves_the_next_unit(rig):
    script = f"""echo banner; if [ -e "$1/write" ]; then {VERDICT} > "${{2#--out=}}"; fi"""
    with rig.session(shell(rig, script, "--out={output}")) as session:
        units = rig.skill({"write": ""}), rig.skill()
        assert [ended(session.scan(unit, 60)) for unit in units] == [
            "malicious",
            "error:empty_report",
        ]


@pytest.mark.parametrize("script", ['cat "$1/report"', 'cp "$1/report" "$2"'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_output_is_utf_8_and_one_invalid_byte_spoils_only_itself(rig, script, encoding):
    report = '{"verdict": "benign", "findings": ["café 高危 ?"]}'.encode(encoding)
    scanner = shell(rig, script, *["{output}"] * ("$2" in script))
    scan = rig.scan(scanner, rig.skill({"report": report.replace(b"?", b"\xff")}))
    assert scan.findings[0].message == "café 高危 \ufffd"


def test_an_odd_path_reaches_the_command_whole_and_findings_become_relative(rig):
    unit = rig.folder() / "a b; $(false) {output} [x]"
    unit.mkdir()
    source = """
        assert sys.argv[2] == "{kept}" and os.path.isdir(sys.argv[1])
        print(json.dumps({"verdict": "benign", "findings": [{"file": sys.argv[1] + "/a.py"}]}))
    """
    assert rig.scan(rig.script(source, "{kept}"), unit).findings[0].file == "a.py"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's subreaper")
def test_children_that_hold_the_output_open_neither_delay_nor_outlive_the_scan(rig):
    script = f'sleep 600 & echo $! > "$1/pids"; setsid sleep 600 & echo $! >> "$1/pids"; {VERDICT}'
    unit = rig.skill()
    with rig.session(shell(rig, script)) as session:
        assert ended(session.scan(unit, 60)) == "malicious"
        assert [is_running(int(pid)) for pid in (unit / "pids").read_text().split()] == [False] * 2


def test_a_relative_program_is_found_in_the_rootdir(rig):
    program = rig.root / "scan"
    program.write_text(f"#!/bin/sh\n{VERDICT}\n")
    with pytest.raises(ScannerMissingError, match="Make it executable"):
        rig.scanner(command=["./scan", "{path}"])
    program.chmod(0o755)
    assert ended(rig.scan(rig.scanner(command=["./scan", "{path}"]))) == "malicious"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("scan {path}", "must be a list"),
        ([], "must be a list"),
        (["sh", "scan"], 'needs "{path}"'),
        (["sh\0", "{path}"], "NUL"),
        (["no-such-program", "{path}"], "there is no program 'no-such-program'"),
    ],
)
def test_a_command_that_cannot_run_is_refused_before_any_scan(rig, command, message):
    with pytest.raises(SetupError, match=message):
        rig.scanner(command=command)
