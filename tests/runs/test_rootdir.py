import pytest

from pytest_skillbench.runs.rootdir import find_project, project_asks_for_sandbox, project_database
from support.cli import skillbench
from support.corpora import write_files

PACKAGE = "[project]\nname = 'package'\n"


@pytest.mark.parametrize(
    "files",
    [
        {"pytest.ini": "", "a/pyproject.toml": PACKAGE},
        {".pytest.ini": "", "a/b/tox.ini": "[tox]\n", "a/setup.cfg": "[metadata]\n"},
        {"pytest.ini": "", "a/pyproject.toml": "[tool.pytest.ini_options]\n"},
        {"pytest.ini": "", "a/pyproject.toml": "[tool.pytest]\n"},
        {"pytest.ini": "", "a/.skillbench/results.duckdb": ""},
        {"tox.ini": "[pytest]\n", "a/b/pyproject.toml": PACKAGE},
        {"setup.cfg": "[tool:pytest]\n", "a/setup.py": ""},
        {"pyproject.toml": PACKAGE, "a/setup.py": ""},
        {"pyproject.toml": PACKAGE, "a/pyproject.toml": PACKAGE},
        {"a/setup.py": "", "a/b/tox.ini": "[tox]\n"},
        {},
    ],
    ids=lambda files: "+".join(files),
)
def test_the_commands_find_the_rootdir_that_pytest_finds(tmp_path, monkeypatch, files):
    here = write_files(tmp_path, {"a/b/file": "", **files}) / "a/b"
    monkeypatch.chdir(here)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    config = pytest.Config.fromdictargs({}, ["-p", "no:cacheprovider", "--capture=no"])
    config._ensure_unconfigure()
    assert find_project(here).rootdir == config.rootpath


def test_they_find_a_database_that_addopts_names(project, monkeypatch):
    project.skills({"malicious/a": "malicious"})
    project.write(
        "pytest.ini", "[pytest]\nskillbench_db = no\naddopts = --skillbench-db='a b.db'\n"
    )
    assert project.bench().code == 0
    monkeypatch.chdir(project.path)
    assert skillbench("report").code == 0


@pytest.mark.parametrize("flag", ["-o ", "-o", "--override-ini ", "--override-ini="])
@pytest.mark.parametrize("where", ["addopts", "PYTEST_ADDOPTS"])
def test_they_obey_an_overridden_key_as_pytest_does(project, monkeypatch, flag, where):
    options = {where: f"{flag}skillbench_sandbox=true {flag}skillbench_db=other.duckdb"}
    ini = f"[pytest]\nskillbench_db = first.duckdb\naddopts = {options.get('addopts', '')}"
    project.write("pytest.ini", ini)
    project.environment["PYTEST_ADDOPTS"] += " " + options.get("PYTEST_ADDOPTS", "")
    monkeypatch.setenv("PYTEST_ADDOPTS", project.environment["PYTEST_ADDOPTS"])
    monkeypatch.chdir(project.path)
    project.write(
        "test_keys.py",
        "def test_keys(pytestconfig):\n"
        "    key = pytestconfig.getini\n"
        f"    assert bool(key('skillbench_sandbox')) is {project_asks_for_sandbox()}\n"
        f"    assert key('skillbench_db') == {project_database().name!r}\n",
    )
    session = project.pytest("test_keys.py")
    assert session.code == 0, session.out
