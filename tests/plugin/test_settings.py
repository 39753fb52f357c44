import pytest

from support.cli import skillbench
from support.projects import BENCH
from support.scanners import needs_cisco


@pytest.fixture(autouse=True)
def corpus(project):
    project.skills({"malicious/a": "benign", "benign/b": "benign"})


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--skillbench-gate=recall[knd=skill]>=0.9", "-n2"], "Did you mean 'kind'?"),
        (["--skillbench-scanner=scriptd"], "Did you mean 'scripted'?"),
        (["--skillbench-report=card.txt"], ".json"),
        (["--skillbench-budget=1"], "cannot be measured"),
        (["--skillbench-stop-early"], "there is no gate"),
        (["--skillbench-gate=paired>=0.5"], "needs a baseline"),
        (["--timeout=-1"], "0 for none"),
        (["-n2", "--dist=each"], "every unit on every worker"),
        (["-o", "skillbench_limit=many"], "skillbench_limit"),
    ],
)
def test_a_mistake_is_refused_before_any_scan(project, args, phrase):
    project.bench(*args).assert_refused(phrase)
    assert (project.scanned(), project.store.runs()) == ([], [])


def test_a_threshold_needs_a_score(project):
    profile = 'command = ["true", "{path}"]\nformat = "exit_code"\nverdicts = { 0 = "benign" }\n'
    project.write("scanners.toml", f"[scanners.codes]\n{profile}")
    session = project.bench("--skillbench-scanner=codes", "--skillbench-threshold=5")
    session.assert_refused("gives no score")


def test_a_corpus_that_a_second_one_overrides_is_named(project):
    session = project.pytest("--skillbench=demo", *BENCH, "--collect-only", "-q")
    assert "only corpus is scanned, and not demo" in session.text
    assert "more than once" not in project.bench("--skillbench=corpus", "--collect-only").text


def test_ini_keys_apply_and_the_command_line_wins(project, monkeypatch):
    (project.path / "pytest.ini").unlink()
    project.write(
        "pyproject.toml",
        '[tool.pytest.ini_options]\nskillbench_scanner = "scripted"\nskillbench_min_recall = 0.5\n'
        'skillbench_db = "kept.duckdb"\nskillbench_gates = ["fpr <= 0.1"]\n'
        'skillbench_reports = ["out/card.json"]\n',
    )
    (project.path / "below").mkdir()
    assert project.pytest("--skillbench=../corpus", cwd="below").code == 1
    assert [gate["passed"] for gate in project.json("out/card.json")["gates"]] == [False, True]
    assert project.pytest("--skillbench=corpus", "--skillbench-gate=coverage>=1").code == 0
    monkeypatch.chdir(project.path / "below")
    assert (project.path / "kept.duckdb").exists()
    assert skillbench("runs").out.count("complete") == 2


def test_a_scanner_that_cannot_start_is_a_set_up_error_and_leaves_no_run(project, workers):
    project.write("scripted.py", "raise RuntimeError('no licence')")
    project.bench(workers, "--junitxml=junit.xml").assert_refused("no licence")
    assert project.store.runs() == []
    assert {case["ending"] for case in project.junit().values()} <= {"skipped"}


@needs_cisco
def test_a_missing_default_scanner_is_refused_but_the_demo_falls_back(project):
    project.write("scanners.toml", '[scanners.skillspector]\npython = "/no/such/python"\n')
    project.pytest("--skillbench=corpus").assert_refused("baseline")
    session = project.pytest("--skillbench=demo", "--skillbench-dry-run")
    assert "skillspector is not installed, so the demo uses cisco" in session.text


def test_a_dataset_that_forbids_upload_refuses_a_model_backed_scanner(project):
    project.write("datasets.toml", '[datasets.corpus]\npath = "corpus"\nallow_upload = false\n')
    profile = (project.path / "scanners.toml").read_text()
    project.write("scanners.toml", profile + 'model = "m"\n')
    project.bench().assert_refused("forbids upload")
    assert project.scanned() == []


def test_a_secret_on_the_command_line_is_not_recorded(project):
    project.environment["SOME_TOKEN"] = "hunter2hunter2"
    project.bench("-o", "junit_suite_name=hunter2hunter2", "-d", "--tx=popen//env:A_KEY=s3cret")
    run = project.store.find("latest")
    assert run.provenance.command.endswith("'junit_suite_name=***' -d --tx='popen//env:A_KEY=***'")
    assert run.status == "complete"
