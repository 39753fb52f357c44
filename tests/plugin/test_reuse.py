import shutil
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.spending import spending
from support.projects import SCRIPTED, WATCHED
from support.scanners import committed

PRICED = WATCHED + "price = { prompt = 1000, completion = 0 }\n"  # $1 for each scan


@pytest.fixture(autouse=True)
def corpus(project):
    project.skills({"malicious/a": "malicious", "malicious/b": "benign", "benign/c": "benign"})


def scanned_by(project, *args):
    project.scanned()
    session = project.bench("--skillbench-report=card.json", *args)
    assert session.code in (0, 1), session.out
    return sorted(project.scanned())


def test_a_second_run_scans_only_what_failed_and_pays_for_nothing_else(project, workers):
    project.write("scanners.toml", PRICED)
    project.skills({"benign/d": "error"})
    assert scanned_by(project) == list("abcd")
    first = project.json("card.json")
    assert scanned_by(project, workers) == ["d"]
    second = project.json("card.json")
    assert second["scans"] == {"fresh": 1, "reused": 3}
    assert (second["metrics"], second["outcomes"]) == (first["metrics"], first["outcomes"])
    assert project.sql("SELECT sum(cost) FROM selected WHERE NOT reused") == [(None,)]


def test_moving_and_relabelling_cost_no_scans_but_changed_files_do(project):
    scanned_by(project)
    shutil.move(project.path / "corpus", project.path / "moved")
    shutil.move(project.path / "moved/malicious/b", project.path / "moved/benign/renamed")
    project.write("moved/malicious/a/SKILL.md", "benign\na\n")
    assert scanned_by(project, "--skillbench=moved") == ["a"]
    assert project.json("card.json")["confusion"] == {"tp": 0, "fp": 0, "tn": 2, "fn": 1}


@pytest.mark.slow
def test_a_changed_scanner_unblinding_and_fresh_each_rescan_everything(project):
    scanned_by(project, "--skillbench-unblinded")
    assert scanned_by(project) == list("abc")
    assert scanned_by(project, "--skillbench-fresh") == list("abc")
    with (project.path / "scripted.py").open("a") as scanner:
        scanner.write("# one more line\n")
    said = project.bench().text
    assert "so its scans are not reused (files scripted.py)" in said
    assert sorted(project.scanned()) == list("abc")


def test_an_unblinded_run_shows_the_name_and_answers_and_says_so(project):
    project.write("corpus/malicious/a/_expected.json", "{}")
    session = project.bench("--skillbench-unblinded", "-k", "malicious/a")
    [scan] = project.scans()
    assert (scan["path"][-2:], scan["files"]) == ("/a", ["SKILL.md", "_expected.json"])
    assert "Unblinded" in session.out


@pytest.mark.slow
def test_a_scanner_with_undeclared_inputs_is_resumed_only_in_the_same_checkout(project):
    project.write("scanners.toml", SCRIPTED)
    project.skills({"benign/d": "error"})
    scanned_by(project)
    assert scanned_by(project) == list("abcd")
    project.bench("--skillbench-resume=latest").assert_refused("rules in watch")
    committed(project.path)
    assert len(scanned_by(project)) == 4
    assert scanned_by(project, "--skillbench-resume=latest") == ["d"]
    project.write("pytest.ini", "[pytest]\n# edited\n")
    project.bench("--skillbench-resume=latest").assert_refused("has changed", "rules in watch")
    assert len(project.store.runs()) == 3


@pytest.mark.slow
def test_resuming_one_timed_out_unit_keeps_the_others_timed_out(project):
    project.skills({f"malicious/slow{n}": "wait=go malicious" for n in range(3)})
    project.bench("--timeout=0.2", "-k", "slow", "--skillbench-name=first")
    project.write("go", "")
    assert project.pytest("--skillbench-resume=first", "-k", "slow1").code == 1
    assert list(project.outcomes().values()) == ["timeout", "scored", "timeout"]
    assert project.pytest("--skillbench-resume=first", "-n2").code == 0
    run = project.store.load("first")
    assert (len(run.rows), len(run.replaced), len(project.store.runs())) == (3, 3, 1)


def test_a_resume_is_refused_with_everything_that_changed(project):
    scanned_by(project)
    project.write("corpus/malicious/a/SKILL.md", "benign\na\n")
    shutil.move(project.path / "corpus/malicious/b", project.path / "corpus/benign/b")
    project.write("scanners.toml", WATCHED + 'env = { MODE = "deep" }\n')
    session = project.bench("--skillbench-resume=latest", "--skillbench-positive=suspicious")
    session.assert_refused(
        "1 unit with changed files, such as malicious/a",
        "1 unit gone, such as malicious/b",
        "MODE",
        "positive: malicious, now suspicious",
    )
    assert project.scanned() == []


def test_a_resume_is_judged_as_its_run_was_whatever_the_ini_file_says(project):
    project.write(
        "pytest.ini", "[pytest]\nskillbench_min_recall = 0.1\nskillbench_scanner = baseline"
    )
    project.bench("--skillbench-report=base.json")
    judged = (
        "--skillbench-min-recall=0.9",
        "--skillbench-strict",
        "--skillbench-baseline=base.json",
    )
    project.bench(*judged, "--timeout=900", "--skillbench-repeat=2")
    before = project.store.find("latest")
    session = project.pytest("--skillbench-resume=latest")
    assert (session.code, "no worse than baseline" in session.out) == (1, True)
    assert project.store.find("latest").changed(finished_at=before.ending.finished_at) == before
    project.pytest("--skillbench-resume=latest", "--skillbench-stop-early").assert_refused("repeat")


def test_a_rerun_plugin_gets_no_second_try_at_a_verdict(project):
    project.write("rerun.py", "def pytest_runtest_call(item): item.runtest()\n")
    assert scanned_by(project, "-prerun") == list("abc")


def test_a_retry_holds_the_wrong_and_unscored_units_and_is_marked_biased(project):
    project.skills({"benign/d": "error"})
    project.bench()
    session = project.bench("--skillbench-retry=latest")
    assert set(project.outcomes()) == {"malicious/b", "benign/d"}
    assert "Biased subset" in session.out


def test_a_dry_run_estimates_from_earlier_scans_and_changes_nothing(project):
    project.write(
        "scanners.toml",
        PRICED + 'model = "m1"\nbase_url = "http://127.0.0.1:9/v1"\nsandbox = false\n',
    )
    session = project.bench("--skillbench-dry-run", "-n2")
    assert session.code == 0
    assert "(2 malicious, 1 benign)" in session.text
    assert "Sent to 127.0.0.1:9 (model m1) Time unknown Cost unknown" in session.text
    assert not (project.path / ".skillbench").exists()
    assert scanned_by(project, "-k", "benign") == ["c"]
    session = project.bench("--skillbench-dry-run", "-n2")
    assert "2 to make, 1 reused" in session.text
    assert "on 2 workers, plus start-up Cost about $2.00" in session.text
    assert (project.scanned(), len(project.store.runs())) == ([], 1)


def test_a_budget_stops_within_one_scan_a_worker_and_the_run_can_go_on(project, workers):
    project.write("scanners.toml", PRICED)
    project.skills({f"malicious/{n}": "malicious" for n in range(17)})
    session = project.bench(workers, "--skillbench-budget=5", "--junitxml=junit.xml")
    paid = project.scanned()
    assert session.code == 2, session.out
    assert 5 <= len(paid) <= (5 if workers == "-n0" else 7)
    assert "The budget of $5 is spent" in session.text
    assert "--skillbench-resume=" in session.out
    cases = project.junit()
    assert cases.pop("run")["ending"] == "failure"
    assert [case["outcome"] for case in cases.values()].count("not_scanned") == 20 - len(paid)
    assert (
        len(set(paid + scanned_by(project)))
        == 20
        == project.sql("SELECT count(*) FROM scans")[0][0]
    )


def test_the_largest_units_start_first(project):
    project.write("corpus/benign/c/large.txt", "x" * 5000)
    project.write("corpus/malicious/b/medium.txt", "x" * 500)
    project.bench()
    assert project.scanned() == list("cba")


def test_rescans_of_a_flip_are_paid_for_and_are_not_retries(project):
    scanned_by(project, "--skillbench-report=base.json")
    script = project.path / "scripted.py"
    lapse = 'script.split() if name.strip() != "a" else ["benign"]'
    script.write_text(script.read_text().replace("script.split()", lapse))
    session = project.bench("--skillbench-baseline=base.json")
    rescans = len(project.scanned()) - 3
    run = project.store.load("latest")
    assert (session.code, len(run.replaced), len(run.rescanned)) == (1, 0, rescans)
    assert rescans > 0
    assert "retried" not in session.text
    alone = spending(replace(run, rescanned=()))
    assert spending(run).scan_seconds.total > alone.scan_seconds.total
