"""Options that are often in addopts: pytest-rerunfailures' --reruns, and --maxfail."""

import re
import shlex

import pytest

from support.projects import WATCHED

RERUNS = ("-p", "rerunfailures", "--junitxml=junit.xml", "--skillbench-report=card.json")


@pytest.fixture
def flaky(project):
    """Eight units. The scanner crashes the first time that it meets two of them."""
    project.write("pytest.ini", "[pytest]\naddopts = --reruns 2\n")
    project.skills({f"malicious/{n}": "malicious" for n in range(5)})
    project.skills({f"benign/{name}": f"crash_once={name} benign" for name in "ab"})
    project.skills({"malicious/missed": "benign"})
    return project


def test_reruns_are_counted_and_shown_and_each_unit_has_one_outcome(flaky, workers):
    session = flaky.bench(workers, *RERUNS)
    assert session.code == 0, session.out
    counts = re.findall(r"\d+ [a-z]+", session.out.splitlines()[-1])
    assert sorted(counts) == ["1 missed", "2 rerun", "7 passed"]
    run = flaky.store.load("latest")
    assert (len(run.rows), len(run.replaced), len(flaky.scanned())) == (8, 2, 10)
    assert [case["outcome"] for case in flaky.junit().values()] == ["scored"] * 8
    assert flaky.json("card.json")["outcomes"]["scored"] == 8


def test_a_unit_that_fails_every_rerun_is_one_error_and_a_miss_gets_no_second_scan(flaky):
    flaky.skills({"benign/broken": "error"})
    session = flaky.bench(*RERUNS, "--skillbench-strict", "-k", "broken or missed")
    assert (session.code, "1 scan error" in session.out) == (1, True)
    assert sorted(flaky.scanned()) == ["broken"] * 3 + ["missed"]
    assert [case["ending"] for case in flaky.junit().values()] == ["failure"] * 2
    assert flaky.store.find("latest").ending.other_failures == 0


def test_a_spent_budget_stops_the_reruns_too(flaky):
    flaky.write("scanners.toml", WATCHED + "price = { prompt = 1000, completion = 0 }\n")
    flaky.write(
        "scripted.py",
        "def scan(path):\n    open('count', 'a').write('.')\n"
        "    return {'outcome': 'error', 'usage': {'prompt_tokens': 1000, 'completion_tokens': 0}}",
    )
    assert flaky.bench(*RERUNS, "--skillbench-budget=1").code == 2
    assert (flaky.path / "count").read_text() == "."


def test_a_lost_workers_journalled_scan_is_not_dealt_again(flaky):
    flaky.write(
        "mischief.py",
        "import os\ndef pytest_runtest_makereport(item, call):\n"
        "    if call.when == 'call': os._exit(1)\n",
    )
    session = flaky.bench("-n1", "-pmischief", *RERUNS, "-k", "missed")
    assert (session.code, flaky.scanned()) == (0, ["missed"]), session.out


def test_the_advice_after_maxfail_names_it_and_gets_past_a_unit_that_always_errs(project):
    project.write("pytest.ini", "[pytest]\naddopts = --maxfail=1\n")
    project.skills({"malicious/the-largest": "sleep=0 sleep=0 error", "benign/b": "benign"})
    stopped = project.bench()
    assert (stopped.code, project.outcomes()["benign/b"]) == (1, "not_scanned")
    assert "pytest stops after 1 failed item, as --maxfail" in stopped.text
    [advice] = [line for line in stopped.out.splitlines() if "--skillbench-resume=" in line]
    project.pytest(*shlex.split(advice)[1:])
    assert project.outcomes() == {"benign/b": "scored", "malicious/the-largest": "error"}
    assert project.store.find("latest").status == "complete"
