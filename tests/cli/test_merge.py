import pytest

from support.cli import skillbench
from support.projects import Project


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """Three shards in three databases, and the plain run."""
    project = Project(tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("temp"))
    project.environment["SKILLBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    answers = ["malicious", "benign", "malicious", "error", "suspicious"]
    project.skills(
        {
            f"{label}/{label}{n}": it
            for label in ("malicious", "benign")
            for n, it in enumerate(answers)
        }
    )
    for index in "123":
        project.bench(f"--skillbench-shard={index}/3", f"--skillbench-db={index}.duckdb")
    assert len(set(project.scanned())) == 10
    project.bench("--skillbench-db=plain.duckdb", "--skillbench-report=plain.json")
    return project


def merge(project, names, *args, into):
    return skillbench(
        "merge", *(project.path / f"{it}.duckdb" for it in names), "--db", into, *args
    )


def verdicts(card):
    return [
        (unit["id"], unit["digest"], unit["outcome"], unit["verdict"]) for unit in card["units"]
    ]


def test_three_merged_shards_equal_the_plain_run_and_take_its_gates(sharded, tmp_path):
    card, target = sharded.path / "merged.json", tmp_path / "merged.duckdb"
    merged = merge(sharded, "312", "--gate=recall>=0.4", f"--report={card}", into=target)
    assert merged.code == 0, merged.err
    assert "all 10 units" in merged.out
    for key in ("planned", "outcomes", "scans", "confusion", "metrics", "three_way"):
        assert sharded.json("merged.json")[key] == sharded.json("plain.json")[key]
    assert verdicts(sharded.json("merged.json")) == verdicts(sharded.json("plain.json"))
    assert merge(sharded, "123", "--min-recall=0.5", into=target).code == 1

    sharded.scanned()
    sharded.bench(f"--skillbench-db={target}")
    assert sorted(sharded.scanned()) == ["benign3", "malicious3"]  # the rest is reused
    assert (
        skillbench("query", "SELECT count(*) FROM findings", "--db", target).out.split()[-1] == "6"
    )


@pytest.mark.parametrize(
    ("names", "phrase"),
    [("12", "missing: 3/3"), ("1223", "overlap: 2/3"), (["1", "plain"], "holds no shard")],
)
def test_shards_that_are_missing_or_overlap_are_refused(sharded, tmp_path, names, phrase):
    refused = merge(sharded, names, into=tmp_path / "merged.duckdb")
    assert (refused.code, phrase in refused.err) == (4, True), refused.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("option", "phrase"),
    [
        ("--skillbench-scanner=baseline", "scanner: scripted, now baseline"),
        ("-knot benign0", "different units"),
    ],
)
def test_a_shard_of_another_run_is_refused(sharded, tmp_path, option, phrase):
    stray = tmp_path / "stray"
    sharded.bench("--skillbench-shard=3/3", f"--skillbench-db={stray}.duckdb", option)
    refused = merge(sharded, ["1", "2", stray], into=tmp_path / "merged.duckdb")
    assert (refused.code, phrase in refused.err) == (4, True), refused.err


@pytest.mark.slow
def test_an_empty_shard_fails_neither_its_job_nor_the_merge(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.skills({"malicious/a": "malicious"})
    gated = ("--skillbench-baseline=base.json", "--skillbench-min-recall=1")
    project.bench(*gated, "--skillbench-update-baseline")
    reports = [f"--skillbench-report=empty.{it}" for it in ("json", "md", "html")]
    for index, more in enumerate(([], [*reports, "--junitxml=junit.xml"], ["-n2"]), 1):
        shard = (f"--skillbench-shard={index}/3", f"--skillbench-db={index}.duckdb")
        session = project.bench(*gated, *shard, *more)
        assert (session.code, "shard is empty" in session.out) == (0, index > 1), session.out
    assert (project.junit(), project.json("empty.json")["planned"]) == ({}, 0)
    assert skillbench("report", "--db=2.duckdb").code == 0
    merged = skillbench("merge", "3.duckdb", "2.duckdb", "1.duckdb")
    assert (merged.code, merged.out.count("PASSED")) == (0, 2), merged.out + merged.err
    assert project.bench("-k", "nothing", "--skillbench-shard=1/3").code == 5
