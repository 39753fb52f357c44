import os
import subprocess
import sys

import pytest

from pytest_skillbench.corpora.datasets import _LABEL_WORDS, Dataset
from pytest_skillbench.model.files import CACHE_MARKER
from pytest_skillbench.plugin import corpus_guard as guard
from support.projects import BENCH

TRAP = "import pathlib; pathlib.Path({!r}).touch()\ndef test_in_corpus(): pass\n"


@pytest.fixture
def sprung(project):
    """A corpus that makes this file if anything in it is imported."""
    mark = project.path / "sprung"
    project.skills({"malicious/a": "malicious", "benign/b": "benign"})
    for name in ("conftest.py", "malicious/a/conftest.py", "malicious/a/tests/test_a.py"):
        project.write(f"corpus/{name}", TRAP.format(str(mark)))
    project.write("test_own.py", "def test_own(): pass\n")
    return mark


def test_only_the_benchmark_is_collected_and_nothing_in_the_corpus_is_imported(
    project, sprung, workers
):
    session = project.bench(workers, "-v")
    assert session.code == 0, session.out
    assert "skillbench::test_scan[malicious/a]" in session.out
    assert "test_own" not in session.out
    assert sorted(project.scanned()) == ["a", "b"]
    assert not sprung.exists()


def test_the_demo_runs_from_an_empty_folder(project):
    empty = project.path.parent / "empty"
    empty.mkdir()
    session = project.pytest("--skillbench=demo", "--skillbench-scanner=baseline", cwd=empty)
    assert session.code == 0, session.out
    assert "scored 50 of 50" in session.text
    assert max(len(line) for line in session.out.partition("= skillbench =")[2].splitlines()) <= 80
    assert (empty / ".skillbench" / "results.duckdb").is_file()


@pytest.mark.parametrize("path", ["corpus", "."])
def test_plain_pytest_never_collects_from_a_configured_corpus(project, sprung, path):
    if path == ".":
        (project.path / "corpus" / "malicious").rename(project.path / "malicious")
        (project.path / "corpus" / "conftest.py").unlink()
    project.write("datasets.toml", f'[datasets.mine]\nformat = "folders"\npath = "{path}"\n')
    session = project.pytest()
    assert (session.code, "1 passed" in session.out) == (0, True), session.out
    project.pytest(f"{path}/malicious/a").assert_refused("is part of a corpus")
    assert not sprung.exists()


def test_the_guard_knows_the_cache_marker_and_every_label_folder_and_dataset_key():
    assert guard.CACHE_MARKER == CACHE_MARKER
    assert set(guard.LABEL_FOLDERS.split()) == set(_LABEL_WORDS)
    assert set(guard.DATASET_KEYS.split()) == set(Dataset.model_fields)


def test_the_conftest_files_that_pytest_loads_first_are_never_a_corpuss(project, sprung):
    trap = TRAP.format(str(sprung))
    project.write("corpus/malicious/a/tests/conftest.py", trap)
    project.write("datasets.toml", '[datasets.mine]\npath = "corpus"\n')
    project.pytest("-o", "testpaths=**/tests").assert_refused("is part of a corpus")
    project.write("labels.csv", "id,label\ntest-runner,malicious\n")
    project.write("test-runner/SKILL.md", "malicious")
    project.write("test-runner/conftest.py", trap)
    project.pytest("--skillbench=labels.csv").assert_refused("is part of a corpus")
    assert not sprung.exists()


def test_a_table_among_the_tests_or_another_tools_datasets_hide_no_test(project):
    project.write("tests/labels.csv", "id,label\n")
    project.write("tests/test_a.py", "def test_a(): pass\n")
    project.write("checks/test_b.py", "def test_b(): pass\n")
    entries = '[datasets.a]\npath = "tests/labels.csv"\n[datasets.b]\npath = "checks"\nloader = "x"'
    project.write("datasets.toml", entries)
    assert "2 passed" in project.pytest().out


def test_plain_pytest_never_collects_from_the_cache(project, sprung):
    project.write("corpus/.skillbench-cache", "")
    assert "1 passed" in project.pytest().out
    project.pytest(cwd="corpus").assert_refused("is part of a corpus")
    assert not sprung.exists()


def test_an_unused_plugin_imports_nothing_heavy_and_leaves_a_skill_parameter_alone(project):
    project.write("datasets.toml", '[datasets.mine]\npath = "corpus"\n')
    project.write(
        "test_own.py",
        """import sys, pytest
@pytest.mark.parametrize("skill", ["juggling"])
def test_own(skill):
    assert skill == "juggling"
    assert not {"duckdb", "pydantic", "numpy", "platformdirs"} & set(sys.modules)
    loaded = [m for m in sys.modules if m.startswith("pytest_skillbench.runs.")]
    assert loaded == ["pytest_skillbench.runs.options"]
""",
    )
    session = project.pytest("--strict-markers", "-W", "error", cold=True)
    assert session.code == 0, session.out
    assert not (project.path / ".skillbench").exists()


def test_a_path_after_a_space_is_refused_before_its_conftest_loads(project, sprung):
    project.pytest("--skillbench", "corpus").assert_refused("Write --skillbench=corpus")
    assert not sprung.exists()


def test_a_name_after_a_space_means_the_same_as_with_an_equals_sign(project):
    assert len(project.pytest("--skillbench", "demo", "--co", "-q").node_ids) == 50


def test_a_test_path_beside_the_benchmark_is_refused_not_ignored(project, sprung):
    project.bench("corpus").assert_refused("collects only the benchmark")
    assert not sprung.exists()


def test_a_gate_without_a_corpus_is_refused_not_passed(project, sprung):
    project.pytest("--skillbench-min-recall=0.9").assert_refused("needs a corpus")


ODD_NAMES = [
    "two words",
    "a[b]",
    "a::b",
    "\x1b[31mred",
    "línea",
    "line\nbreak",
    os.fsdecode(b"caf\xe9"),
]


def test_odd_names_cost_no_result_and_their_node_ids_can_be_pasted(project, workers):
    project.skills({f"malicious/{name}": "benign" for name in ODD_NAMES})
    node_ids = project.bench("--co", "-q").node_ids
    assert len(node_ids) == len(ODD_NAMES)
    project.skills({"benign/not pasted": "benign"})
    session = project.pytest(*BENCH, *node_ids, workers, "-v", "--junitxml=junit.xml")
    assert session.code == 0, session.out
    assert "\x1b" not in session.out
    assert list(project.outcomes().values()) == ["scored"] * len(ODD_NAMES)
    assert len(project.junit()) == len(ODD_NAMES)


def test_listing_the_units_shows_the_corpuss_warnings(project):
    project.skills({"malicious/a": "malicious"})
    project.write("corpus/drafts/b/SKILL.md", "x")
    assert "warning: Left out 1 folder" in project.bench("--collect-only", "-q").text


def test_a_mistyped_node_id_is_refused_with_the_nearest(project):
    project.skills({"malicious/alpha": "malicious"})
    project.bench("skillbench::test_scan[malicious/alpah]").assert_refused("[malicious/alpha]")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [["-p", "no:cacheprovider", "--strict-markers", "-W", "error", "-n2"], ["-p", "no:terminal"]],
)
def test_it_gets_along_with_common_flags(project, flags):
    project.skills({"malicious/a": "malicious"})
    session = project.bench(*flags)
    assert session.code == 0, session.out
    assert project.outcomes() == {"malicious/a": "scored"}


@pytest.mark.slow
def test_units_that_a_table_holds_as_text_reach_workers_that_load_no_database(project):
    project.write(
        "light.py", "import sys\ndef pytest_runtest_call(): assert 'duckdb' not in sys.modules"
    )
    project.write("labels.csv", 'id,label,text\na,malicious,"malicious\nä"\nb,benign,"benign\nb"\n')
    assert project.bench("--skillbench=labels.csv", "-n2", "-plight", cold=True).code == 0
    assert sorted(project.scanned()) == ["b", "ä"]


def test_it_works_without_xdist_and_pytest_timeout(project):
    project.skills({"malicious/a": "malicious"})
    project.environment["PYTEST_ADDOPTS"] = "-p pytest_skillbench"
    assert project.bench().code == 0
    assert project.store.find("latest").provenance.deadline == 300


@pytest.mark.slow
def test_it_gets_along_with_coverage_and_random_order(project):
    project.skills({f"malicious/{n}": "malicious" for n in range(6)})
    session = project.bench("-n2", "-p", "pytest_cov", "-p", "randomly", "--cov=.")
    assert session.code == 0, session.out
    assert sorted(project.scanned()) == list("012345")


@pytest.mark.slow
def test_a_program_that_calls_pytest_gets_its_garbage_collector_back(project):
    project.skills({"malicious/a": "malicious"})
    program = (
        "import gc, sys, pytest; before = gc.get_threshold(); code = pytest.main(sys.argv[1:]); "
        "sys.exit((code, gc.get_threshold(), gc.get_freeze_count()) != (0, before, 0))"
    )
    command = [sys.executable, "-c", program, *BENCH]
    assert subprocess.run(command, cwd=project.path, env=project.full_environment()).returncode == 0
