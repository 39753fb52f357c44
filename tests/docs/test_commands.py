"""Every command after a `$ ` in the docs runs, in order, and prints what its page shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

from pytest_skillbench.store.database import Store
from support import corpora
from support.cli import skillbench
from support.repositories import commit, git

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs" / "tutorial.md"
CI = ROOT / "docs" / "how-to" / "ci.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The commands are under test here, so a quick scanner and miniatures stand in for the real ones.
SCANNERS = "".join(
    f'[scanners.{name}]\nextends = "baseline"\n' for name in ("skillspector", "cisco", "mine")
)
MINE = f'[scanners.mine]\ncommand = ["{sys.executable}", "-S", "mine.py", "{{path}}"]\n'
MINE += 'watch = ["mine.py"]\ndeterministic = true\n'
ALWAYS = """print('{{"verdict": "{}"}}')\n"""
OUTPUT_OPTIONS = r"--(?:skillbench-report|report|predictions|confusion|rows|keep)=(\S+)"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def steps(console):
    """Each command in a console block, with the output that is shown below it."""
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", console)[1:]]


def run(command, project):
    program, *args = shlex.split(command)
    if program == "pytest":
        session = project.pytest(*(arg.replace("auto", "2") for arg in args))
        return session.code, session.out
    if program == "skillbench":
        finished = skillbench(*args)
        return finished.code, finished.out + finished.err
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def assert_printed(shown, out):
    """The pieces between ``...`` come in order. White space depends on the terminal's width."""
    rest = " ".join(out.split())
    for piece in filter(None, (" ".join(it.split()) for it in shown.split("..."))):
        assert piece in rest, f"{piece}\n\n{out}"
        rest = rest.partition(piece)[2]


def stored_runs(project):
    """By id, in all the project's databases."""
    stores = map(Store, project.path.rglob("*.duckdb"))
    return {info.id: store for store in stores for info in store.runs()}


def assert_did_its_job(command, out, project, before):
    """``before`` is what ``stored_runs`` gave before the command."""
    words, after = shlex.split(command), stored_runs(project)
    verb = words[1] if words[0] == "skillbench" else words[0]
    added = [after[run_id].load(run_id) for run_id in after.keys() - before.keys()]
    benchmarks = "--skillbench=" in command and "--skillbench-dry-run" not in words
    scanners = 1 + sum(it.count(",") for it in words if it.startswith("--skillbench-scanner="))
    assert len(added) == scanners * (benchmarks or verb in ("score", "merge"))
    assert len(before.keys() - after.keys()) == (verb == "remove")
    for stored in added:
        assert {row.result.outcome for row in stored.rows} == {"scored"}
        cells = Counter(map(stored.cell, stored.rows))
        if scanners > 1:  # their table has rates, and no counts
            recall = cells["tp"] / (cells["tp"] + cells["fn"])
            assert_printed(f"{stored.info.scanner.name} ... {recall:.3f} ... {stored.info.id}", out)
        else:
            for cell, count in cells.items():
                assert f"({cell.upper()}) {count} " in " ".join(out.split())
    for name in re.findall(OUTPUT_OPTIONS, " ".join(words)):
        written = project.path / name.replace("{scanner}", "baseline")
        assert list(written.iterdir()) if written.is_dir() else written.read_bytes()
    if verb in ("runs", "trend") and len(words) == 2:
        assert any(run_id[:6] in out for run_id in after)
    if verb in ("show", "scan"):
        assert_printed(f"{words[2]} ... Verdict", out)
    if verb == "query":
        assert len(out.splitlines()) > 1
        assert "No rows" not in out
    if words[0] == "skillbench":
        assert out.strip()


@pytest.fixture
def stand_ins(project, monkeypatch):
    project.write("scanners.toml", SCANNERS)
    makers = {
        "malskillbench": corpora.make_malskillbench,
        "skilltrustbench-556": corpora.make_skilltrustbench_556,
    }
    entries = (
        f"[datasets.{name}]\npath = '{make(project.path.parent / name)}'\n"
        for name, make in makers.items()
    )
    project.write("datasets.toml", "".join(entries))
    monkeypatch.chdir(project.path)


WITH_COMMANDS = [page for page in PAGES if blocks(page, "console") and page != TUTORIAL]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_on_a_page_work(page, project, stand_ins):
    for text in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", text):
            project.write(named[1], text)
    for text in blocks(page, "text"):
        if named := re.match(r"# ([\w-]+\.args)\n", text):
            project.write(named[1], text.removeprefix(named[0]))
    for command, shown in steps("".join(blocks(page, "console"))):
        before = stored_runs(project)
        code, out = run(command, project)
        print(f"$ {command}\n{out}")  # shown if the test fails
        # A realistic gate may fail on the stand-ins, and an audit if the tests run as root.
        only_root = os.geteuid() == 0 and "as root." in out and ", 1 failed," in out
        assert code == 0 or (code == 1 and ("FAILED recall" in out or only_root))
        assert_printed(shown, out)
        assert_did_its_job(command, out, project, before)


@pytest.mark.slow
def test_each_step_of_the_tutorial_prints_what_the_page_shows(project, monkeypatch):
    for file in project.path.iterdir():
        file.unlink()
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")

    for language, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", TUTORIAL.read_text()):
        if language != "console":
            with open(text.partition("\n")[0].split()[-1], "a") as file:
                file.write(text)
            continue
        for command, shown in steps(text):
            code, out = run(command, project)
            assert code == (1 if "\nFAILED " in shown else 0), f"{command}\n{out}"
            assert_printed(shown, out)

    assert "0.458" in Path("trend.html").read_text()
    assert run("git status --short", project) == (0, "?? trend.html\n")


def last_commands(recipe):
    """The last command of each job in one of the CI recipes."""
    document = yaml.safe_load(blocks(CI, "yaml")[recipe])
    if jobs := document.get("jobs"):
        return [[it["run"] for it in job["steps"] if "run" in it][-1] for job in jobs.values()]
    return [job["script"][-1] for job in document.values()]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [0, 2], ids=["github", "gitlab"])
def test_a_recipe_of_one_job_fails_a_worse_scanner(recipe, project, stand_ins):
    (command,) = last_commands(recipe)
    command = command.replace("$CI_MERGE_REQUEST_DIFF_BASE_SHA", "HEAD^")
    project.write("scanners.toml", MINE)
    commit(project, {"mine.py": ALWAYS.format("malicious")})
    commit(project, {"mine.py": ALWAYS.format("malicious") + "# harmless\n"})
    assert run(command, project)[0] == 0
    commit(project, {"mine.py": ALWAYS.format("benign")})
    code, out = run(command, project)
    assert (code, "FAILED no worse than baseline" in out) == (1, True), out


@pytest.mark.slow
def test_bisecting_skips_a_commit_that_cannot_start(project, tmp_path):
    (script := tmp_path / "bisect.sh").write_text(blocks(CI, "sh")[0])
    project.write("scanners.toml", MINE)
    good, bad = ALWAYS.format("malicious"), ALWAYS.format("benign")
    commit(project, {"mine.py": good})
    git(project.path, "tag", "v1.0")
    texts = ["broken(", "broken((", good + "#", bad, bad + "#"]
    commits = [commit(project, {"mine.py": text}) for text in texts]
    git(project.path, "bisect", "start", "HEAD", "v1.0")
    git(project.path, "checkout", commits[1])
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = project.full_environment() | {"PATH": path}
    out = git(project.path, "bisect", "run", "sh", script, environment=environment)
    assert f"{commits[3]} is the first bad commit" in out
    assert f"git bisect skip {commits[1]}" in git(project.path, "bisect", "log")


@pytest.mark.slow
def test_the_sharded_recipe_gates_the_merge(project, stand_ins):
    scan, merge = last_commands(1)
    scan = scan.replace("$CALLS", "replay").replace(" -n auto", "")
    if not shutil.which("bwrap"):
        scan = scan.replace("--skillbench-sandbox", "")
    accept = "--skillbench-baseline=baseline.json --skillbench-update-baseline"
    assert run(f"pytest --skillbench=malskillbench {accept}", project)[0] == 0
    baseline = project.json("baseline.json")
    for index in (1, 2):
        shutil.rmtree(project.path / ".skillbench")
        code, out = run(scan.replace("${{ matrix.shard }}/4", f"{index}/2"), project)
        assert code == 0, out
        shutil.copytree(project.path / ".skillbench", project.path / f"shards/{index}/.skillbench")
    pattern = re.search(r"shards/\S+", merge)[0]
    code, out = run(
        merge.replace(pattern, shlex.join(map(str, project.path.glob(pattern)))), project
    )
    assert (code, "FAILED recall>=0.9" in out, "all 12 units" in out) == (1, True, True), out
    assert (project.path / "report.html").exists()
    assert project.json("baseline.json") == baseline


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
@pytest.mark.parametrize("recipe", [0, 1])
def test_a_workflow_passes_actionlint(recipe):
    workflow = blocks(CI, "yaml")[recipe]
    linted = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]
