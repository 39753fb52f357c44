"""--skillbench-baseline, in real sessions."""

from support.projects import SCRIPTED

SCORECARD = "--skillbench-baseline=base.json"


def record_main(project):
    project.skills({"malicious/a": "malicious", "malicious/b": "malicious", "benign/c": "benign"})
    session = project.bench("--skillbench-name=main", "--skillbench-report=base.json")
    assert session.code == 0, session.out


def make_the_scanner_miss_b(project):
    source = (project.path / "scripted.py").read_text()
    broken = '["benign"] if name.strip() == "b" else script.split()'
    project.write("scripted.py", source.replace("script.split()", broken))


def test_a_regression_fails_the_run_unless_a_gate_accepts_it(project):
    record_main(project)
    make_the_scanner_miss_b(project)
    project.skills({"benign/c": "suspicious"})
    session = project.bench("--skillbench-baseline=latest", "--junitxml=junit.xml")
    assert session.code == 1, session.out
    assert "Comparison: worse" in session.text
    assert "against main" in session.text
    assert "malicious/b malicious -> benign -R1" in session.text
    assert "1 unit with changed content: benign/c" in session.text
    assert "failure" in [case["ending"] for case in project.junit().values()]

    session = project.bench(
        SCORECARD, "--skillbench-gate=regressions<=1", "--skillbench-gate=paired>=0"
    )
    assert session.code == 0, session.out
    assert "Comparison: worse" in session.text


def test_a_scorecard_needs_no_database_but_must_share_units(project):
    record_main(project)
    make_the_scanner_miss_b(project)
    project.write("scanners.toml", SCRIPTED.replace("true", "false"))
    session = project.bench(SCORECARD, "--skillbench-db=new.duckdb", "--skillbench-report=new.json")
    assert session.code == 0, session.out
    comparison = project.json("new.json")["comparison"]
    assert comparison["conclusion"] == "inconclusive"  # one flip of a noisy scanner
    assert [unit["id"] for unit in comparison["regressed"]] == ["malicious/b"]

    project.scanned()
    project.skills({"malicious/new": "malicious"})
    project.bench(SCORECARD, "-k", "new").assert_refused("share no unit id")
    assert project.scanned() == []
