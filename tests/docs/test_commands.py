"""Every command after a `$ ` in the docs runs, page by page and in order."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support import corpora
from support.cli import skillbench

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The commands are under test here, so a quick scanner and miniatures stand in for the real ones.
SCANNERS = "".join(
    f'[scanners.{name}]\nextends = "baseline"\n' for name in ("skillspector", "cisco", "mine")
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "console")).splitlines()
    return [line[2:] for line in lines if line.startswith("$ ")]


@pytest.fixture
def run(project, monkeypatch):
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

    def run(command):
        program, *args = shlex.split(command)
        if program == "pytest":
            session = project.pytest(*(arg.replace("auto", "2") for arg in args))
            return session.code, session.out
        if program == "skillbench":
            finished = skillbench(*args)
            return finished.code, finished.out + finished.err
        return subprocess.run(command, shell=True, check=False).returncode, ""

    return run


# The tutorial has a test of its own.
WITH_COMMANDS = [page for page in PAGES if commands(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_on_a_page_work(page, project, run):
    for text in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", text):
            project.write(named[1], text)
    for text in blocks(page, "text"):
        if named := re.match(r"# ([\w-]+\.args)\n", text):
            project.write(named[1], text.removeprefix(named[0]))
    for command in commands(page):
        code, out = run(command)
        # A realistic gate may fail on the stand-ins, and for no other reason.
        assert code == 0 or (code == 1 and "FAILED recall" in out), f"{command}\n{out}"


@pytest.mark.parametrize("recipe", [0, 1], ids=["github", "gitlab"])
def test_a_ci_recipe_scans_its_shards_and_gates_the_merge(recipe, project, run):
    document = yaml.safe_load(blocks(ROOT / "docs/how-to/ci.md", "yaml")[recipe])
    if jobs := document.get("jobs"):
        scan, merge = (
            [step["run"] for step in job["steps"] if "run" in step][-1] for job in jobs.values()
        )
    else:
        scan, merge = (document[job]["script"][-1] for job in ("scan", "gate"))
    scan = scan.replace("$CALLS", "replay")
    if not shutil.which("bwrap"):
        scan = scan.replace("--skillbench-sandbox", "")
    accept = "--skillbench-baseline=baseline.json --skillbench-update-baseline"
    assert run(f"pytest --skillbench=malskillbench {accept}")[0] == 0
    baseline = project.json("baseline.json")
    for index in (1, 2):
        if (project.path / ".skillbench").exists():
            shutil.rmtree(project.path / ".skillbench")
        command = re.sub(
            r"\$\{\{ matrix.shard }}/4|\$CI_NODE_INDEX/\$CI_NODE_TOTAL", f"{index}/2", scan
        )
        code, out = run(command.replace("$CI_NODE_INDEX", str(index)).replace(" -n auto", ""))
        assert code == 0, out
        if jobs:
            shutil.copytree(
                project.path / ".skillbench", project.path / f"shards/{index}/.skillbench"
            )
    pattern = re.search(r"shards/\S+", merge)[0]
    code, out = run(merge.replace(pattern, shlex.join(map(str, project.path.glob(pattern)))))
    assert (code, "FAILED recall>=0.9" in out, "all 12 units" in out) == (1, True, True), out
    assert (project.path / "report.html").exists()
    assert project.json("baseline.json") == baseline


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_passes_actionlint():
    workflow = blocks(ROOT / "docs/how-to/ci.md", "yaml")[0]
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
