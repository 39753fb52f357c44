"""--skillbench-variants: variants as items of a run."""

import json

import pytest

from support.cli import skillbench
from support.projects import WATCHED
from support.variants import CRLF, OWN_VARIANT, brittle_project, write_scanner

VARIANTS = ["benign/c~crlf", "malicious/a~crlf", "malicious/b~crlf"]


@pytest.fixture(autouse=True)
def corpus(project, monkeypatch):
    monkeypatch.chdir(project.path)
    brittle_project(project)


def variants(project):
    return {row.unit.id: row.result.verdict for row in project.store.load("latest").variant_rows}


def test_variants_are_scanned_once_and_move_no_headline_figure(project):
    project.bench("--skillbench-report=plain.json")
    assert len(project.scanned()) == 4

    dry = project.bench(CRLF, "--skillbench-dry-run")
    assert "Units 4 of 4" in dry.text
    assert "Variants 3 apply, and 1 do not Scans 3 to make, 4 reused" in dry.text
    session = project.bench(CRLF, "--skillbench-report=varied.json", "--junitxml=junit.xml")
    assert (session.code, len(project.scanned())) == (0, 3), session.out
    assert variants(project) == dict(zip(VARIANTS, ["benign", "benign", "malicious"], strict=True))
    assert project.junit()["test_scan[malicious/a~crlf]"]["cell"] == "fn"
    plain, varied = project.json("plain.json"), project.json("varied.json")
    for key in ("confusion", "metrics", "labels", "facets", "families", "context", "units"):
        assert varied[key] == plain[key]
    assert varied["run"]["corpus_digest"] == plain["run"]["corpus_digest"]

    project.bench(CRLF)
    assert project.scanned() == []


def test_a_selection_chooses_originals_and_their_variants_follow(project):
    both = ["skillbench::test_scan[malicious/a]", "skillbench::test_scan[malicious/a~crlf]"]
    assert project.bench(CRLF, "--co", "-q", "-k", "malicious/a").node_ids == both
    assert project.bench(CRLF, "--co", "-q", both[1]).node_ids == both


@pytest.mark.slow
def test_a_sample_draws_the_same_originals_with_and_without_variants(project):
    project.bench("--skillbench-limit=1")
    drawn = project.outcomes()
    project.bench("--skillbench-limit=1", CRLF)
    assert project.outcomes() == drawn
    assert [*variants(project)] == [it for it in VARIANTS if it.partition("~")[0] in drawn]


@pytest.mark.slow
def test_an_edited_unit_gets_new_variants(project):
    project.bench(CRLF)
    project.skills({"malicious/a": "burn"})
    assert project.bench(CRLF).code == 0
    assert variants(project)["malicious/a~crlf"] == "malicious"


@pytest.mark.slow
def test_a_resume_scans_the_failed_variants_without_being_told_of_them(project):
    broken = project.write("broken", "")
    assert project.bench(CRLF).code == 1
    broken.unlink()
    project.scanned()
    project.pytest("--skillbench-resume=latest", "--skillbench-variants=bom").assert_refused(
        "variants"
    )
    resumed = project.pytest("--skillbench-resume=latest")
    assert (resumed.code, len(project.scanned())) == (0, 4), resumed.out  # benign/dos failed too
    assert [*variants(project)] == VARIANTS


@pytest.mark.slow
def test_shards_merge_with_their_variants(project):
    for shard in (1, 2):
        project.bench(CRLF, f"--skillbench-shard={shard}/2", f"--skillbench-db={shard}.duckdb")
    assert skillbench("merge", "1.duckdb", "2.duckdb").code == 0
    assert [*variants(project)] == VARIANTS


@pytest.mark.slow
@pytest.mark.parametrize("workers", [["-n2"], ["--dist=load", "--tx=popen//env:ELSEWHERE=1"]])
def test_workers_make_a_projects_own_variant_from_the_ini_key(project, workers):
    project.write("conftest.py", OWN_VARIANT)
    project.write("pytest.ini", "[pytest]\nskillbench_variants = shout, crlf\n")
    project.bench("--skillbench-variants=", "-k", "malicious")
    session = project.bench(*workers)
    assert session.code == 0, session.out
    assert variants(project)["malicious/b~shout"] == "benign"
    assert len(variants(project)) == 7


@pytest.mark.slow
def test_a_variant_has_the_marks_of_its_original(project):
    project.write(
        "conftest.py",
        "import pytest\n"
        "def pytest_collection_modifyitems(items):\n"
        "    for item in items:\n"
        "        if item.name == 'test_scan[malicious/a]':\n"
        "            item.add_marker(pytest.mark.xfail)\n",
    )
    for workers in ([], ["-n1"]):
        session = project.bench(CRLF, "--skillbench-strict", *workers)
        assert (session.code, "1 xfailed" in session.out) == (0, True), session.out


@pytest.mark.slow
def test_what_cannot_work_is_refused_before_any_scan(project):
    project.bench("--skillbench-variants=clrf").assert_refused("Unknown variant 'clrf'", "crlf")
    early = ("--skillbench-stop-early", "--skillbench-min-recall=0.5")
    project.bench(CRLF, *early).assert_refused("either it or --skillbench-variants")
    project.skills({"malicious/a~crlf": "burn"})
    project.bench(CRLF).assert_refused("malicious/a~crlf has the id that a variant")
    assert project.scanned() == []


def test_a_flip_is_reported_gated_and_once_mended_stays_mended(project):
    gate, baseline = "--skillbench-gate=robust_recall>=0.9", "--skillbench-baseline=base.json"
    project.bench(gate).assert_refused("it needs variants")
    session = project.bench(CRLF, gate)
    assert session.code == 1
    assert "crlf on 3 units: 1 catch lost; vanished: ends (1)" in session.text
    assert "skillbench show 'malicious/a~crlf'" in session.text

    write_scanner(project, hardened=True)
    assert project.bench(CRLF, gate, baseline, "--skillbench-update-baseline").code == 0
    write_scanner(project)
    session = project.bench(CRLF, baseline)
    assert (session.code, "worse, and 1 variant regressed" in session.text) == (1, True)


@pytest.mark.slow
def test_a_run_without_the_baselines_variants_leaves_its_file_alone(project):
    baseline, update = "--skillbench-baseline=base.json", "--skillbench-update-baseline"
    project.bench(CRLF, baseline, update)
    before = project.json("base.json")
    session = project.bench(baseline, "--skillbench-report=base.json")
    assert "Not compared The base's variants crlf" in session.text
    project.bench(baseline, update).assert_refused("leaves out the baseline's variants (crlf)")
    assert project.json("base.json") == before
    assert skillbench("report", "base.json", "--gate=robust_recall>=0.9").code == 1


@pytest.mark.slow
def test_a_retry_with_variants_takes_the_units_whose_variant_went_wrong(project):
    project.bench(CRLF)
    project.bench(CRLF, "--skillbench-retry=latest")
    assert ([*project.outcomes()], [*variants(project)]) == (["malicious/a"], ["malicious/a~crlf"])


@pytest.mark.slow
@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_each_of_several_runs_has_its_variants_and_a_combination_too(project, workers):
    project.write("conftest.py", OWN_VARIANT)
    project.write("scanners.toml", WATCHED + '[scanners.both]\nany = ["baseline", "scripted"]\n')
    scanners = "--skillbench-scanner=scripted,both"
    session = project.bench("--skillbench-variants=crlf,shout", scanners, *workers)
    assert (session.code, "robust" in session.text) == (0, True), session.out
    runs = [project.store.load(info.id) for info in project.store.runs()]
    one, other = ({it.unit.id: it.result.verdict for it in run.variant_rows} for run in runs)
    assert (one, len(one), one["malicious/a~crlf"]) == (other, 7, "benign")


@pytest.mark.slow
def test_repeats_and_a_tables_text_reach_the_workers_with_their_variants(project):
    rows = [{"id": it, "label": "malicious", "text": f"{it}\n"} for it in ("steal", "burn")]
    project.write("table.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    session = project.bench("--skillbench=table.jsonl", CRLF, "--skillbench-repeat=2", "-n2")
    assert "crlf on 2 units: 1 catch lost" in session.text, session.out
    assert len(project.store.load("latest").variant_rows) == 4
