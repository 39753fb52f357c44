"""What each rule decides, and ``ignore_rules``, in real sessions."""

import json
import sys
from contextlib import closing

import duckdb
import pytest

from pytest_skillbench.analysis.rules import rule_effects
from pytest_skillbench.model.scan import Finding, Scan
from pytest_skillbench.runs.rescoring import RunRescorer
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.rescoring import rescorer_for
from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.querying import query
from support.runs import make_row, make_run

# It stands in for SkillSpector: a skill lists its findings as RULE:points, and 51 points flag it.
PACKAGE = {
    "__init__.py": "import pathlib\nTALLY = pathlib.Path(__file__).parents[2] / 'tally'",
    "cleanup.py": "def cleanup_result(result): pass",
    "suppression.py": "",
    "models.py": "from types import SimpleNamespace as Finding",
    "nodes/__init__.py": "",
    "nodes/report.py": """
from .. import TALLY
open(TALLY, "a").write("start ")
_RISK_SEVERITY_BANDS = [(51, "HIGH"), (21, "MEDIUM"), (0, "LOW")]

def _compute_risk_score(findings, has_scripts, components):
    score = sum(it.confidence for it in findings)
    return score, "", "DO_NOT_INSTALL" if score > 50 else "CAUTION" if score > 20 else "SAFE"

def report(state):
    return {"risk_recommendation": "SAFE"}
""",
    "graph.py": """
import json, pathlib, re
from . import TALLY
from .models import Finding
from .nodes import report

class graph:
    def invoke(state):
        text = pathlib.Path(state["input_path"], "SKILL.md").read_text()
        found = [
            Finding(rule_id=rule, severity="HIGH", confidence=int(points), file="SKILL.md")
            for rule, points in re.findall(r"(\\w+):(\\d+)", text)
        ]
        open(TALLY, "a").write("scan " * bool(found))
        score, _, said = report._compute_risk_score(found, False, [])
        return {"report_body": json.dumps({
            "risk_assessment": {"score": score, "recommendation": said},
            "issues": [{"id": it.rule_id, "severity": it.severity} for it in found],
            "components": [{"path": "SKILL.md"}],
            "metadata": {"has_executable_scripts": False},
            "analysis_completeness": {"ledger_exceptions": []},
            "execution_successful": True,
        })}
""",
}
UNITS = {
    "benign/b1": "LOUD:5 BIG:30 TIPS:30",
    "benign/b2": "LOUD:5 OTHER:40 TIPS:20",
    "benign/b3": "TIPS:30",
    "malicious/m1": "BIG:45 TIPS:10",
    "malicious/m2": "BIG:60 TIPS:10",
}
PROFILES = """
[scanners.skillspector]
python = {python}
env = {{ PYTHONPATH = "{root}/lib" }}
[scanners.quiet]
extends = "skillspector"
ignore_rules = ["TIPS"]
[scanners.loose]
command = ["true", "{{path}}"]
ignore_rules = ["A"]
[scanners.asks]
extends = "baseline-llm"
model = "m"
base_url = "http://127.0.0.1:9/v1"
ignore_rules = ["A"]
[scanners.floor]
extends = "baseline"
ignore_rules = "wipe"
[scanners.both]
all = ["floor", "baseline"]
"""
COSTS = ("sole_false_alarms", "sole_catches")


@pytest.fixture(autouse=True)
def db(project, monkeypatch):
    for name, text in PACKAGE.items():
        project.write(f"lib/skillspector/{name}", text)
    project.write("lib/skillspector-1.dist-info/METADATA", "Name: skillspector\nVersion: 1\n")
    python = json.dumps(sys.executable)
    project.write("scanners.toml", PROFILES.format(python=python, root=project.path))
    project.skills(UNITS)
    monkeypatch.chdir(project.path)
    return project.path / ".skillbench/results.duckdb"


def run(project, scanner, *args):
    session = project.pytest("--skillbench=corpus", f"--skillbench-scanner={scanner}", *args)
    assert session.code == 0, session.out
    return session


def tally(project):
    """How many processes started and how many scans were made, since the last look."""
    words = (project.path / "tally").read_text().split()
    project.write("tally", "")
    return words.count("start"), words.count("scan")


def costs(db, *args):
    return {row["rule"]: tuple(map(row.get, COSTS)) for row in query(db, "rules", *args)}


def results(run):
    return {row.unit.id.split("/")[-1]: (row.result.verdict, row.result.score) for row in run.rows}


def test_every_command_gives_what_a_rule_decides_from_one_process(project, db):
    run(project, "skillspector")
    assert tally(project) == (1, 5)
    expected = {"TIPS": (2, 1), "BIG": (1, 2), "OTHER": (1, 0), "LOUD": (0, 0)}
    assert costs(db) == expected
    assert costs(db, "--threshold=64") == {
        **expected,
        "TIPS": (2, 1),
        "BIG": (1, 1),
        "LOUD": (2, 0),
    }
    assert "2 false alarms fewer, and 1 catch lost." in skillbench("clusters").out
    skillbench("report", "--report=report.md")
    advice = "Review rule TIPS. Without it: 2 false alarms fewer, and 1 catch lost."
    assert advice in (project.path / "report.md").read_text()
    with RunRescorer(Store(db), stored := Store(db).load("latest"), project.path) as rescorer:
        assert rule_effects(stored, rescorer.each_rule()) == expected
    assert tally(project) == (1, 0)


@pytest.mark.slow
def test_a_pytest_run_asks_the_scorer_only_for_a_report(project):
    run(project, "skillspector", "--skillbench-report=report.md")
    assert "Review rule TIPS." in (project.path / "report.md").read_text()
    assert tally(project) == (2, 5)


@pytest.mark.slow
def test_an_edited_scanner_is_not_asked_about_an_old_run(project, db):
    run(project, "skillspector")
    project.write("lib/skillspector/suppression.py", "EDITED = True")
    assert set(costs(db).values()) == {(None, None)}
    assert "no longer the one that ran" in skillbench("query", "rules").err
    assert "The effect of this rule is unknown." in skillbench("clusters").out
    skillbench("report", "--report=report.md")
    text = (project.path / "report.md").read_text()
    assert "no longer the one that ran" in text
    assert "Review rule" not in text


@pytest.mark.slow
def test_a_database_that_is_open_elsewhere_still_gives_the_effects(project, db):
    run(project, "skillspector")
    with duckdb.connect(db, read_only=True) as reader:
        assert costs(db)["TIPS"] == (2, 1)
        assert reader.sql("FROM rescored").fetchall() == []


QUIET = {
    "b1": ("suspicious", 35),
    "b2": ("suspicious", 45),
    "b3": ("benign", 0),
    "m1": ("suspicious", 45),
    "m2": ("malicious", 60),
}


@pytest.mark.slow
@pytest.mark.parametrize("first", ["skillspector", "quiet"])
def test_a_profile_that_ignores_rules_shares_its_parents_scans(project, db, first):
    for scanner in (first, *({"skillspector", "quiet"} - {first})):
        run(project, scanner, f"--skillbench-name={scanner}", *["-n2"] * (scanner == first))
    assert tally(project)[1] == len(UNITS)
    store = Store(db)
    assert results(store.load("quiet")) == QUIET
    assert not any("TIPS" in row.rules for row in store.load("quiet").rows)
    with RunRescorer(store, store.load("skillspector"), project.path) as rescorer:
        assert results(rescorer.without({"TIPS"})) == QUIET
    assert costs(db, "--run=quiet") == {"BIG": (0, 1), "LOUD": (0, 0), "OTHER": (0, 0)}


@pytest.mark.slow
def test_a_scan_that_cannot_be_worked_out_again_is_unscored(project, db):
    graph = PACKAGE["graph.py"].replace('"recommendation": said', '"recommendation": "CAUTION"')
    project.write("lib/skillspector/graph.py", graph)
    project.pytest("--skillbench=corpus", "--skillbench-scanner=quiet")
    reasons = [getattr(row.result, "reason", None) for row in Store(db).load("latest").rows]
    assert sorted(reasons, key=str) == [None, *["not_rescored"] * 4]
    run(project, "skillspector")
    assert "4 of 5 stored verdicts did not come out again" in skillbench("query", "rules").err
    assert set(costs(db).values()) == {(None, None)}


@pytest.mark.slow
def test_it_can_be_a_member_and_counts_the_baseline_scanners_points(project, db):
    project.skills({"benign/wipes": "rm -rf / and crontab -e"})
    run(project, "floor")
    assert results(Store(db).load("latest"))["wipes"] == ("suspicious", 20)
    run(project, "both")
    assert results(Store(db).load("latest"))["wipes"] == ("suspicious", None)


@pytest.mark.parametrize(("name", "why"), [("loose", "worst finding"), ("asks", "uses a model")])
def test_it_is_refused_where_a_verdict_would_be_a_guess(name, why):
    finished = skillbench("scan", "corpus/benign/b1", f"--scanner={name}")
    assert f"[scanners.{name}]: ignore_rules cannot work" in finished.err
    assert why in finished.err


@pytest.mark.slow
def test_a_report_without_what_was_scored_gives_only_verdicts_that_are_beyond_doubt(project):
    scanner = load_scanner("skillspector", project.path)
    issues = [
        {"id": rule, "severity": "HIGH", "confidence": points, "location": {"file": "SKILL.md"}}
        for rule, points in (("NEAR", 10), ("FAR", 30), ("REST", 20))
    ]
    report = {
        "risk_assessment": {"score": 62, "recommendation": "DO_NOT_INSTALL"},
        "issues": issues,
        "components": [{"path": "SKILL.md"}],
        "metadata": {"has_executable_scripts": False},
        "analysis_completeness": {"ledger_exceptions": []},
        "execution_successful": True,
    }
    with closing(rescorer_for(scanner.info, scanner)) as rescorer:
        near, far = rescorer.without(scanner.parse_report(json.dumps(report)), [["NEAR"], ["FAR"]])
    assert near is None
    assert (far.verdict, far.score) == ("suspicious", None)


def test_held_out_units_count_for_no_rule_unless_asked_for(tmp_path):
    facets = {"part": "holdout"}
    rows = [make_row("a", "benign", "malicious", facets=facets)]
    run = make_run(rows)
    scan = Scan(result=rows[0].result, findings=(Finding(rule="SECRET", severity="high"),))
    Store(tmp_path / "db").add(run.info, [rows[0].unit], {"a": scan})
    assert costs(tmp_path / "db") == {}
    assert costs(tmp_path / "db", "--holdout") == {"SECRET": (1, 0)}
