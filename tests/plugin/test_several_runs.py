"""One command that makes a run for each pair of a scanner and a corpus."""

import os
import signal

import pytest

from support.cli import skillbench
from support.projects import wait_until

# It notes the first scanner's processes that are alive while it scans.
OTHER = """
import os
def scan(path):
    for line in open("scans.pids"):
        if os.path.exists(f"/proc/{line.strip()}"):
            open("alive", "a").write(line)
    return {"verdict": "benign"}
"""
FIRST = """
import os
def scan(path):
    open("scans.pids", "a").write(f"{os.getpid()}\\n")
    return {"verdict": "malicious"}
"""
UNITS = [f"malicious/{name}" for name in "abcdef"]


@pytest.fixture(autouse=True)
def scanners(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write("first.py", FIRST)
    project.write("other.py", OTHER)
    project.write("scans.pids", "")
    project.write("broken.py", "raise RuntimeError('no rules')\ndef scan(path): pass")
    profiles = (
        f'[scanners.{it}]\ncallable = "{it}:scan"\ndeterministic = true\nwatch = ["{it}.py"]\n'
        for it in ("first", "other", "broken")
    )
    project.write("scanners.toml", "".join(profiles))
    project.skills(dict.fromkeys(UNITS, "malicious"))


def both(project, scanners, *args):
    return project.pytest("--skillbench=corpus", f"--skillbench-scanner={scanners}", *args)


def verdicts(project):
    runs = [project.store.load(info.id) for info in project.store.runs()]
    return {it.info.scanner.name: [row.result.verdict for row in it.rows] for it in runs}


def test_each_run_has_its_own_verdicts_and_gates_and_the_worst_exit_code_stands(project, workers):
    gate = ("--skillbench-min-recall=0.5", "--junitxml=junit.xml")
    session = both(project, "first,other", workers, *gate)
    assert session.code == 1, session.out
    assert verdicts(project) == {"first": ["malicious"] * 6, "other": ["benign"] * 6}
    cases = project.junit()
    assert cases["gate[first@corpus:recall>=0.5]"]["ending"] == "passed"
    assert cases["gate[other@corpus:recall>=0.5]"]["ending"] == "failure"
    assert cases["test_scan[other@corpus:malicious/a]"]["cell"] == "fn"
    assert len(cases) == 2 * (6 + 1)
    assert project.processes() == project.leftovers() == []


def test_a_worker_ends_one_scanner_before_it_uses_the_next(project):
    assert both(project, "first,other", "-n0").code == 0
    assert len((project.path / "scans.pids").read_text().split()) == 6
    assert not (project.path / "alive").exists()


def test_a_run_that_stops_does_not_stop_the_next(project, workers):
    session = both(project, "broken,first", workers)
    assert session.code == 4, session.out
    assert "no rules" in session.text
    assert verdicts(project) == {"first": ["malicious"] * 6}


def test_k_sees_the_units_ids_and_not_the_runs_names(project):
    listed = both(project, "first,other", "--co", "-q", "-k", "malicious/a or first").node_ids
    assert listed == [
        f"skillbench::test_scan[{it}@corpus:malicious/a]" for it in ("first", "other")
    ]


@pytest.fixture
def two_corpora(project):
    project.write("second/malicious/z/SKILL.md", "malicious\nz\n")
    project.write("second/benign/y/SKILL.md", "benign\ny\n")


def grid(project, *args):
    return project.pytest("--skillbench=corpus,second", "--skillbench-scanner=first,other", *args)


def pairs(project):
    return {(it.scanner.name, it.corpus.name): it for it in project.store.runs()[::-1]}


def scans_made(project):
    return len((project.path / "scans.pids").read_text().split())


@pytest.mark.usefixtures("two_corpora")
def test_each_pair_has_its_own_name_and_report_and_a_plain_path_gets_the_table(project):
    project.write(
        "conftest.py",
        "def pytest_skillbench_finished(run):\n"
        "    print(run['run']['name'], file=open('heard', 'a'))\n",
    )
    project.environment["GITHUB_STEP_SUMMARY"] = str(project.path / "step.md")
    session = grid(
        project,
        "--skillbench-name={scanner}-{corpus}",
        "--skillbench-report=out/{corpus}/{scanner}.json",
        "--skillbench-report=table.md",
        "--skillbench-min-recall=0.5",
    )
    assert session.code == 1, session.out
    names = ["first-corpus", "first-second", "other-corpus", "other-second"]
    assert (project.path / "heard").read_text().split() == names
    for (scanner, corpus), info in pairs(project).items():
        assert project.json(f"out/{corpus}/{scanner}.json")["run"]["id"] == info.id
    assert session.text.count("FAILED recall>=0.5") == 2
    table = (project.path / "table.md").read_text()
    assert all(word in table for word in ("first", "other", "corpus", "second"))
    assert (project.path / "step.md").read_text().strip() == table.strip()


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--skillbench-scanner=first,nobody", "Unknown scanner 'nobody'"),
        ("--skillbench=corpus,nowhere", "'nowhere' is neither"),
        ("--skillbench-gate=recall[label=benign]>=0", "first on corpus: Gate"),
        ("--skillbench-budget=1", "cannot be measured"),
        ("--skillbench-baseline=latest", "needs an earlier run of first on corpus"),
    ],
)
def test_a_mistake_in_any_run_is_refused_before_any_scan(project, option, message):
    grid(project, option).assert_refused(message)
    assert (scans_made(project), project.store.runs()) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["latest", "{scanner}.json", "main-{scanner}"])
def test_each_run_is_judged_against_its_own_baseline(project, baseline):
    accept = ("--skillbench-baseline={scanner}.json", "--skillbench-update-baseline")
    assert both(project, "first,other", "--skillbench-name=main-{scanner}", *accept).code == 0
    before = pairs(project)
    project.write("first.py", FIRST.replace("malicious", "benign"))
    for scanners in ("first,other", "first"):  # nor does a second try, alone, pass
        session = both(project, scanners, f"--skillbench-baseline={baseline}")
        assert session.code == 1, session.out
        for pair, info in pairs(project).items():
            assert info.criteria.baseline_id == before[pair].id


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_a_corpus_with_nothing_selected_has_no_run_and_cannot_pass_a_gate(project):
    gated = ("-k", "benign", "--skillbench-gate=fpr<=1")
    grid(project, *gated).assert_refused("no unit is selected")
    grid(project, *gated, "--skillbench-variants=crlf").assert_refused("no unit is selected")
    session = grid(project, "-k", "benign")
    assert session.code == 0, session.out
    assert "first on corpus has no run" in session.text
    assert pairs(project).keys() == {("first", "second"), ("other", "second")}


@pytest.mark.slow
@pytest.mark.parametrize("ref", ["latest", "try-{scanner}", None])
def test_a_resume_finishes_all_the_runs(project, ref):
    project.write("stop", "")
    stopping = "    if os.path.exists('stop') and len(open('scans.pids').readlines()) == 2: 1 / 0\n"
    project.write("first.py", FIRST.replace("(path):\n", f"(path):\n{stopping}"))
    stopped = both(project, "first,other", "-x", "--skillbench-name=try-{scanner}")
    ids = [info.id for info in pairs(project).values()]
    assert f"--skillbench-resume={','.join(ids)}" in stopped.out
    (project.path / "stop").unlink()
    if ref:
        session = project.pytest(f"--skillbench-resume={ref}")
    else:
        session = both(project, "first,other", f"--skillbench-resume={','.join(ids)}")
    assert session.code == 0, session.out
    assert [(it.id, it.status) for it in project.store.runs()[::-1]] == [
        (run_id, "complete") for run_id in ids
    ]
    assert scans_made(project) == 6


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_a_retry_takes_each_runs_own_mistakes(project):
    grid(project)
    listed = grid(project, "--skillbench-retry=latest", "--co", "-q").node_ids
    wrong = [
        "first@second:benign/y",
        *(f"other@corpus:{unit}" for unit in UNITS),
        "other@second:malicious/z",
    ]
    assert listed == [f"skillbench::test_scan[{it}]" for it in wrong]


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_a_dry_run_names_each_run_and_adds_them_up(project):
    session = grid(project, "--skillbench-dry-run")
    assert "dry run: other on second" in session.text
    assert "16 to make" in session.text.partition("all 4 runs")[2]
    assert (session.code, scans_made(project)) == (0, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_a_target_need_be_known_to_only_one_corpus(project):
    project.write("targets.txt", "malicious/a\nbenign/y\n")
    listed = grid(project, "--skillbench-targets=targets.txt", "--co", "-q").node_ids
    assert listed == [
        f"skillbench::test_scan[{scanner}@{unit}]"
        for scanner in ("first", "other")
        for unit in ("corpus:malicious/a", "second:benign/y")
    ]


@pytest.mark.slow
def test_the_same_command_continues_after_a_kill(project):
    project.write("hang", "")
    hanging = "    open('reached', 'w')\n    while os.path.exists('hang'): pass\n"
    project.write("other.py", OTHER.replace("(path):\n", f"(path):\n{hanging}"))
    with project.start("--skillbench=corpus", "--skillbench-scanner=first,other") as process:
        wait_until((project.path / "reached").exists)
        os.killpg(process.pid, signal.SIGKILL)
    (project.path / "hang").unlink()
    assert both(project, "first,other").code == 0
    assert scans_made(project) == 6
    assert [it.status for it in pairs(project).values()] == ["complete"] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_merge_joins_the_shards_of_each_run(project):
    for shard in (1, 2):
        options = (f"--skillbench-shard={shard}/2", f"--skillbench-db={shard}.duckdb")
        assert grid(project, *options).code == 0
    merge = ("merge", "1.duckdb", "2.duckdb")
    assert skillbench(*merge, "--baseline=one.json").code == 4
    assert project.store.runs() == []
    files = ("--report={scanner}-{corpus}.json", "--report=table.csv")
    merged = skillbench(*merge, "--gate=recall>=0.5", *files)
    assert merged.code == 1, merged
    for scanner, corpus in pairs(project):
        units = project.json(f"{scanner}-{corpus}.json")["units"]
        assert len(units) == {"corpus": 6, "second": 2}[corpus]
    assert (
        len(pairs(project)) == len((project.path / "table.csv").read_text().splitlines()) - 1 == 4
    )


@pytest.mark.slow
def test_report_fills_placeholders_and_keeps_two_runs_from_one_file(project):
    both(project, "first,other")
    both(project, "first")
    again, other, first = (it.id for it in project.store.runs())
    report = "--report={scanner}.json"
    assert skillbench("report", first, again, report).code == 4
    assert skillbench("report", first, other, report).code == 0
    assert project.json("other.json")["run"]["id"] == other


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_a_skill_that_two_corpora_share_is_forecast_and_scanned_once(project, workers):
    project.write("second/malicious/a/SKILL.md", "malicious\na\n")
    only = "--skillbench-scanner=first"
    assert "all 2 runs" in (dry := grid(project, only, "--skillbench-dry-run").text)
    assert "8 to make, 1 reused" in dry
    assert grid(project, only, workers).code == 0
    assert scans_made(project) == 8
    assert project.sql("SELECT count(*), count(DISTINCT scan_id) FROM run_scans") == [(9, 8)]


@pytest.mark.slow
@pytest.mark.usefixtures("two_corpora")
def test_an_empty_shard_of_one_corpus_does_not_spoil_the_table(project):
    session = grid(project, "--skillbench-shard=3/3", "--skillbench-report=table.md")
    assert session.code == 0, session.out
    assert len(pairs(project)) == 4
    assert "other" in (project.path / "table.md").read_text()


@pytest.mark.slow
def test_pytest_loads_no_conftest_of_any_corpus_in_a_list(project):
    project.write("test_set/malicious/z/SKILL.md", "Inert.")
    project.write("test_set/conftest.py", "open('loaded', 'w')")
    project.pytest("--skillbench=corpus,test_set", "--co").assert_refused("part of a corpus")
    assert not (project.path / "loaded").exists()


@pytest.mark.slow
def test_the_fixtures_scan_with_each_scanner_of_the_ini_key(project):
    project.write("pytest.ini", "[pytest]\nskillbench_scanner = first, other\n")
    project.write(
        "test_own.py",
        "import pytest\n@pytest.mark.skillbench('corpus')\n"
        "def test_caught(skill_scan): assert skill_scan.verdict == 'malicious'\n",
    )
    session = project.pytest("test_own.py")
    assert "6 failed, 6 passed" in session.text
    assert "FAILED test_own.py::test_caught[other:malicious/a]" in session.text
