"""Every command opens a run in one way, and an old record comes in as today's."""

import gzip
import json
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Criteria, RunInfo
from pytest_skillbench.runs.criteria import load_judge
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.store.database import Store
from support.assessments import rows_of
from support.cli import skillbench
from support.querying import store_run
from support.runs import make_info, make_run


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store(tmp_path / ".skillbench/results.duckdb")
    store_run(store.path, make_run(rows_of(tp=2, fn=1, tn=1), name="first"))
    assert skillbench("report", "--report=a.json").code == 0
    return store


def test_a_name_an_id_latest_and_a_scorecard_open_the_same_run(store):
    for ref in ("first", "0123", "latest", "a.json"):
        opened = open_run(ref, store, positive="suspicious")
        assert (opened.info.id, len(opened.run.rows)) == ("0123456789ab", 4)
        assert opened.run.info.policy.positive == "suspicious"
    with pytest.raises(FrozenInstanceError):
        opened.run.rows = ()


def test_a_command_takes_a_scorecard_or_says_what_it_lacks(store):
    for command in (["report"], ["trend"], ["export", "--confusion=c.csv"]):
        assert skillbench(*command, "a.json").code == 0, command
    with pytest.raises(SetupError, match=r"lacks the findings. Name its run, 0123456789ab."):
        open_run("a.json", store, needs="the findings")


def test_an_old_record_gets_its_sample_size_as_a_field():
    record = json.loads(make_info().model_dump_json())
    del record["scope"]["limit"]
    record["scope"]["filters"] = ["-k --skillbench-limit=9", "--skillbench-limit=50"]
    assert RunInfo.model_validate(record).scope.limit == 50


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_sql_does_not_show_a_watched_value_that_an_old_record_held(tmp_path, release):
    packed = Path(__file__).parents[1] / "promises" / release / "results.duckdb.gz"
    (path := tmp_path / "results.duckdb").write_bytes(gzip.decompress(packed.read_bytes()))
    patch = json.dumps({"scanner": {"settings": {"$LICENCE": "hunter2"}}})
    with duckdb.connect(str(path)) as connection:
        connection.execute("UPDATE run_records SET record = json_merge_patch(record, ?)", [patch])
    shown = str(Store(path).ask("FROM runs").rows)
    assert ("$LICENCE" in shown, "hunter2" in shown) == (True, False)


@pytest.mark.parametrize(
    "option", ["--rows=r.csv", "--rows=r.parquet", "--predictions=p.jsonl", "--confusion=c.csv"]
)
def test_an_export_replaces_only_an_earlier_export(store, option):
    assert [skillbench("export", "first", option).code for _ in range(2)] == [0, 0]
    file = Path(option.partition("=")[2])
    theirs = '{"id": "a", "scanner": "x", "prediction": "normal", "note": "mine"}\n'
    for text in (Path("a.json").read_text(), '{"name": "app"}', "id,verdict\na,benign\n", theirs):
        file.write_text(text)
        refused = skillbench("export", "first", option)
        assert (refused.code, file.read_text()) == (4, text)


@pytest.mark.parametrize("baseline", ["a.json", "0123456789ab"])
def test_latest_is_not_a_run_that_failed_against_another_baseline(store, baseline):
    later = {"id": "f" * 12, "started_at": datetime(2026, 2, 2, tzinfo=UTC)}
    against = {"baseline": baseline, "baseline_id": "0123456789ab", "gates": ("recall>=0.5",)}
    store_run(store.path, make_run(rows_of(fn=3, tn=1), **later, **against))
    judge = load_judge(Criteria.given({"baseline": "latest"}), store, Path.cwd())
    assert judge.baseline.info.id == "0123456789ab"
