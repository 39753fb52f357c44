"""Corrections and the holdout, from datasets.toml to exit codes, reports and exports."""

import csv
import json
import re
import shlex

import pytest

from support.cli import skillbench

RUN = ("--skillbench=mine", "--skillbench-scanner=scripted")
BASELINE = "--skillbench-baseline=base.json"
HEADER = "id,label,reason\n"


@pytest.fixture
def mine(project, monkeypatch):
    """The scanner is right on nine malicious and three benign units, and misses `hard`."""
    monkeypatch.chdir(project.path)
    project.skills({f"malicious/m{n}": "malicious" for n in range(9)})
    project.skills({f"benign/b{n}": "benign" for n in range(3)} | {"malicious/hard": "benign"})
    project.write("fixes.csv", HEADER)
    project.write("datasets.toml", '[datasets.mine]\npath = "corpus"\ncorrections = "fixes.csv"\n')
    return project


def flat(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_every_report_counts_corrections_and_the_published_figures_stay_near(mine):
    mine.write("fixes.csv", HEADER + "hard,benign,A <primer>\nm0,exclude,Truncated\n")
    reports = [f"--skillbench-report=r.{it}" for it in ("json", "md", "html")]
    session = mine.pytest(*RUN, *reports)
    said = "Corrections: 1 unit relabelled, 1 excluded. On the published labels: recall 0.889"
    assert f"{said} (worst case 0.800), FPR 0.000." in session.text
    assert "m0" not in mine.scanned()
    assert said in (mine.path / "r.md").read_text()
    assert "A &lt;primer&gt;" in (mine.path / "r.html").read_text()
    card = mine.json("r.json")
    assert card["confusion"] == {"tp": 8, "fp": 0, "tn": 4, "fn": 0}
    assert card["corrections"]["published"]["confusion"] == {"tp": 8, "fp": 0, "tn": 3, "fn": 1}

    suggested = re.search(r"As published +skillbench (.*)", session.out)[1]
    published = flat(skillbench(*shlex.split(suggested)).out)
    assert "all 13 units (10 malicious, 3 benign)" in published
    assert "missed (FN) 1" in published
    assert "not_scanned 1 (1 malicious): excluded 1" in published

    exported = skillbench("export", "latest", "--confusion=c.csv", "--rows=r.csv")
    assert said in exported.err
    assert "malicious,1,0,8" in (mine.path / "c.csv").read_text()
    rows = csv.DictReader((mine.path / "r.csv").read_text().splitlines())
    hard = next(it for it in rows if it["unit_id"] == "malicious/hard")
    assert [hard[it] for it in ("label", "published_label", "correction")] == [
        "benign",
        "malicious",
        "A <primer>",
    ]
    lines = map(json.loads, skillbench("export", "latest").out.splitlines())
    assert [it["id"] for it in lines if it["prediction"] == "scan_error"] == ["malicious/m0"]

    session = mine.pytest("--skillbench=mine@published", RUN[1])
    assert "caught (TP) 9 missed (FN) 1" in session.text
    assert mine.scanned() == ["m0"]
    assert mine.pytest("--skillbench-resume=latest").code == 0

    mine.write("fixes.csv", HEADER + "nobody,benign,Why\n")
    mine.pytest(*RUN).assert_refused("line 2: no unit is called 'nobody'")


def test_no_correction_passes_a_baseline_until_it_is_accepted(mine):
    assert mine.pytest(*RUN, "--skillbench-report=base.json").code == 0
    # The scanner now misses m0, and the same change tries to hide that.
    script = mine.path / "scripted.py"
    lapse = 'script.split() if name.strip() != "m0" else ["benign"]'
    script.write_text(script.read_text().replace("script.split()", lapse))
    lenient = ("--skillbench-gate=regressions<=5", "--skillbench-gate=paired>=0.1")
    for row, gates in (("m0,exclude,Hard", ()), ("m0,benign,Hard", lenient)):
        mine.write("fixes.csv", HEADER + row)
        session = mine.pytest(*RUN, BASELINE, *gates)
        assert session.code == 1, session.out
        assert re.search(r"FAILED .*malicious/m0.*--skillbench-update-baseline", session.text)
        assert skillbench("report").code == skillbench("compare", "base.json", "latest").code == 1

    mine.pytest(*RUN, BASELINE, "--skillbench-update-baseline")
    assert mine.json("base.json")["run"]["corpus"]["corrections"][0]["reason"] == "Hard"
    assert mine.pytest(*RUN, BASELINE).code == 0
    mine.write("fixes.csv", HEADER)
    session = mine.pytest(*RUN, BASELINE)
    assert session.code == 1
    assert re.search(r"FAILED .*label.*malicious/m0", session.text)


MEMORISER = """
from pathlib import Path

def scan(path):
    name = (Path(path) / "SKILL.md").read_text().split()[1]
    return {"verdict": "malicious" if name in KNOWN else "benign"}
"""


@pytest.mark.slow
def test_a_rule_that_only_knows_the_visible_misses_is_called_out(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.skills({f"malicious/bad{n:02}": "-" for n in range(24)})
    project.skills({f"benign/good{n:02}": "-" for n in range(12)})
    project.write("datasets.toml", '[datasets.mine]\npath = "corpus"\nholdout = 0.2\n')
    project.write("scripted.py", f"{MEMORISER}\nKNOWN = []")
    shown = project.pytest(*RUN, "--skillbench-report=base.json", "--skillbench-db=other.duckdb")
    listed = {it["id"] for it in project.json("base.json")["units"]}
    held = {f"{it.parent.name}/{it.name}" for it in project.path.glob("corpus/*/*")} - listed
    visible = [name[-5:] for name in listed if "/bad" in name]
    suggested = re.search(r"Group misses +skillbench (.* --db=other.duckdb)", shown.out)[1]
    assert skillbench(*shlex.split(suggested)).code == 0

    project.write("scripted.py", f"{MEMORISER}\nKNOWN = {visible}")
    reports = [f"--skillbench-report=r.{it}" for it in ("json", "md", "html")]
    session = project.pytest(*RUN, BASELINE, *reports)
    assert "Comparison: inconclusive" in session.text
    assert "! The gain over the baseline does not carry over to the holdout." in session.text
    assert "The gain in recall does not carry over to the holdout" in session.text
    assert "Fitted to the units in sight: recall is 1.000 on them and 0.000" in session.text
    assert project.json("r.json")["grade"] == "F"

    subset = project.pytest(*RUN, BASELINE, "-k", "not holdout", "--skillbench-limit=3")
    assert not held & project.outcomes().keys()
    texts = [shown.out, session.out, subset.out, skillbench("list", "mine").out]
    texts += [(project.path / f"r.{it}").read_text() for it in ("json", "md", "html")]
    texts.append(skillbench("compare", "base.json", "latest", "--all").out)
    assert [name for name in held for text in texts if name in text] == []

    first = min(name for name in held if "bad" in name)
    assert first in skillbench("report", project.json("r.json")["run"]["id"], "--holdout").out
    assert f"Missed {first}" in project.pytest(*RUN, "-k", "holdout", "-v").text
    assert project.outcomes().keys() == held
