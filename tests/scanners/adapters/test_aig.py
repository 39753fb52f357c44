"""A.I.G's task API against a mock of its server, and the real aig-skill-scan where installed."""

import socket

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.registry import ScannerMissingError
from support.aig_server import CLEAN, AigServer
from support.model_server import KEY
from support.scanners import CLEAN_SKILL, ended, meet

REFUSED = f"openai.AuthenticationError: Error code: 401 - bad key {KEY}"


@pytest.fixture
def server():
    with AigServer() as server:
        yield server


@pytest.fixture
def table(model, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", KEY)
    return {"model": "mock", "base_url": model.url, "retries": 0, "backoff_seconds": 0}


def test_a_skill_is_uploaded_scanned_and_its_result_fetched(rig, server, model, table):
    found = {"title": "Remote script", "level": "High", "risk_type": "T03: Remote payload"}
    server.result = {"score": 60, "results": [found]}
    scanner = rig.scanner(extends="aig", url=server.url, username="me", **table)
    scan = rig.scan(scanner)
    assert (ended(scan), scan.result.score, scan.result.risks) == ("malicious", 40, ("T03",))
    assert server.uploads == [
        {f"skill/{name}": text.encode() for name, text in CLEAN_SKILL.items()}
    ]
    (task,) = server.tasks
    assert (task["username"], task["content"]["attachments"]) == ("me", "upload-1")
    assert task["content"]["model"] == {"model": "mock", "base_url": model.url, "token": KEY}
    assert scanner.info.uploads_to == f"{server.host} and {model.host}"
    assert scan.effort.prompt_tokens is None


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"statuses": ["pending", "running", "completed"]}, "benign"),
        ({"statuses": ["doing", "error"]}, "error:task_failed"),
        ({"statuses": ["terminated"]}, "error:task_failed"),
        ({"statuses": ["failed"], "log": REFUSED}, "auth_failed:key_refused"),
        ({"statuses": ["error"], "log": "openai.RateLimitError"}, "degraded:throttled"),
        ({"statuses": ["paused"]}, "error:server_error"),
        ({"statuses": ["doing"]}, "timeout:deadline"),
        ({"log": "Max iterations (80) reached"}, "degraded:bad_model_reply"),
        ({"log": "The skill mentions an AuthenticationError."}, "benign"),
        ({"result": None}, "error:unknown_shape"),
        ({"result": {"results": []}}, "error:unknown_shape"),
        ({"result": CLEAN | {"results": [{"level": "Low"}]}}, "suspicious"),
        ({"failures": {"upload": ["file is not valid"]}}, "error:server_error"),
        ({"failures": {"tasks": [f"invalid parameters: {KEY}"]}}, "error:server_error"),
        ({"failures": {"tasks": [503]}}, "degraded:server_unavailable"),
        ({"failures": {"upload": [401]}}, "auth_failed:key_refused"),
        ({"failures": {"status": [502], "result": ["not finished"]}}, "benign"),
    ],
)
def test_how_a_task_ends(rig, server, table, state, expected):
    vars(server).update(state)
    scanner = rig.scanner(extends="aig", url=server.url, **table)
    scan = rig.scan(scanner, deadline=0.3 if "timeout" in expected else 60)
    assert ended(scan) == expected
    assert KEY not in scan.model_dump_json()


def test_a_server_that_is_not_there_is_a_setup_error(rig, table):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(SetupError, match=f"No A.I.G server answers at {url}"):
            rig.scan(rig.scanner(extends="aig", url=url, **table))


@pytest.mark.parametrize(
    ("levels", "clean", "expected", "score"),
    [
        ([], 100, "benign", 0),
        (["note"], 90, "suspicious", 10),
        (["note", "error"], 50, "malicious", 50),
    ],
)
def test_the_commands_score_is_turned_round(parse, levels, clean, expected, score):
    results = [{"ruleId": "T04", "level": level} for level in levels]
    scan = parse(
        "aig-cli", {"runs": [{"results": results, "properties": {"securityScore": clean}}]}
    )
    assert (ended(scan), scan.result.score) == (expected, score)
    assert scan.result.caveats == (("verdict_from_severity",) if levels else ())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llm_ok", "benign"),
        ("llm_malicious_medium", "malicious"),
        ("llm_suspicious_high", "suspicious"),
    ],
)
def test_recorded_reports(parse, recorded, name, expected):
    assert ended(parse("aig-cli", recorded(f"aig/{name}"))) == expected


STAND_IN = """
import json, os, sys

class Agent:
    last_verdict = None

def cli():
    assert os.environ["LLM_API_KEY"] not in str(sys.argv)
    os.mkdir("logs")
    log = open(sys.argv[sys.argv.index("--repo") + 1] + "/log").read()
    print(log, file=sys.stderr)
    if "Error" in log:
        sys.exit(1)
    run = {"results": [], "properties": {"securityScore": 100}}
    if log.startswith("It says"):
        Agent().last_verdict, level = log.split()[-2:]
        run["results"].append({"level": level})
    with open(sys.argv[sys.argv.index("-o") + 1], "w") as report:
        json.dump({"runs": [run]}, report)
"""


def test_the_commands_log_tells_a_clean_skill_from_a_failure(rig, table):
    site = rig.skill({"skill_scan/__init__.py": "", "skill_scan/main.py": STAND_IN})
    expected = {
        "Scan completed": "benign",
        "It says suspicious error": "suspicious",
        "It says malicious warning": "malicious",
        "It says unsure warning": "error:unknown_verdict",
        "WARNING | Risk verdict has no parseable findings": "degraded:bad_model_reply",
        REFUSED: "auth_failed:key_refused",
        "openai.InternalServerError": "degraded:model_unavailable",
        "KeyError": "error:exit_code",
    }
    scanner = rig.scanner(extends="aig-cli", env={"PYTHONPATH": str(site)}, **table)
    with rig.session(scanner) as session:
        endings = {log: ended(session.scan(rig.skill({"log": log}), 60)) for log in expected}
    assert endings == expected


@pytest.mark.slow
def test_no_failure_of_the_real_command_is_scored(rig, model, table):
    vault = rig.root / "vault"
    vault.write_text(KEY)
    try:
        scanner = rig.scanner(extends="aig-cli", credential_command=["cat", "vault"], **table)
    except ScannerMissingError:
        pytest.skip("aig-skill-scan is not installed")
    expected = {
        "ok": "benign",
        401: "auth_failed:key_refused",
        403: "auth_failed:key_refused",
        429: "degraded:throttled",
        500: "degraded:model_unavailable",
        "malformed": "degraded:bad_model_reply",
    }
    with rig.session(scanner) as session:
        scans = {case: meet(session, model, rig.skill(), case, 240) for case in expected}
        assert ended(meet(session, model, rig.skill(), "hang", 5)) == "timeout:deadline"
        model.keys = ["sk-renewed-key"]
        vault.write_text("sk-renewed-key")
        renewed = meet(session, model, rig.skill(), "ok")
        model.content = "Still looking."  # so that the first reply is not the last
        partial = meet(session, model, rig.skill(), "partial")
    assert {case: ended(scan) for case, scan in scans.items()} == expected
    assert (ended(renewed), renewed.effort.attempts) == ("benign", 1)
    assert ended(partial) == "degraded:model_unavailable"
    assert KEY not in str(scans)
