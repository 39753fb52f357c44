import random
import resource
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit, Status
from pytest_skillbench.model.scan import Component, Effort, Failed, Finding, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.store import file, folding
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import reusable_scans
from pytest_skillbench.store.journal import (
    CONTROLLER,
    Journal,
    ScanEntry,
    find_journals,
    journal_folder,
    plan_entries,
)
from support.cli import skillbench
from support.runs import make_info, make_row, result_of

RUN = make_info(status=Status.RUNNING)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "Jo's results.duckdb")


def entry(unit_id, word="benign", **fields):
    fields = {
        "fingerprint": RUN.scanner.fingerprint,
        "digest": unit_id,
        "staged_as": "skill",
    } | fields
    return ScanEntry(run_id=RUN.id, unit_id=unit_id, scan=Scan(result=result_of(word)), **fields)


def begin(store, unit_ids):
    journal = Journal(store.path, RUN.id, CONTROLLER)
    for each in plan_entries(RUN, [make_row(it, "benign", "benign").unit for it in unit_ids]):
        journal.append(each)
    return journal


def outcomes(store):
    return [row.result.outcome for row in store.load("latest").rows]


def count(store, table):
    with store.reading() as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_a_run_comes_back_as_it_went_in(store):
    unit = PlannedUnit(
        "a'; --",
        Label.SUSPICIOUS,
        {"kind": ("skill",), "risk": ("T1", "T2")},
        "d",
        2,
        9,
        "table",
        True,
        "f",
        ("R1",),
    )
    result = Scored(verdict="malicious", said="BAD", score=1e300, caveats=("c",), risks=("T1",))
    effort = Effort(seconds=0.1, attempts=2, prompt_tokens=2**53, cached_tokens=0, cost=0.3)
    findings = (
        Finding(rule="R2"),
        Finding(rule="R1", line=2**53),
        Finding(rule="SC4", artefact=True),
    )
    scan = Scan(result=result, findings=findings, components=(Component(path="x"),), effort=effort)
    store.add(info := make_info(1, name="n"), [unit], {unit.id: scan})
    run = store.load("n")
    [row] = run.rows
    assert (run.info, row.unit, row.result, row.effort) == (info, unit, result, effort)
    assert (row.rules, row.as_expected, count(store, "components")) == (("R1", "R2"), True, 1)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.characters(exclude_categories=())), min_size=20, max_size=20))
def test_no_text_costs_another_units_result(tmp_path_factory, texts):
    store = Store(tmp_path_factory.mktemp("db") / "results.duckdb")
    texts = [*texts, "\ud800", "\0", "a\nb\u2028", "\\u0000"]
    rows = [make_row(f"{index:02}", "benign", "error") for index in range(len(texts))]
    scans = {
        row.unit.id: Scan(
            result=Failed(outcome="error", reason="r", message=text),
            findings=(Finding(rule=text),),
            report=text,
        )
        for row, text in zip(rows, texts, strict=True)
    }
    store.add(make_info(), [row.unit for row in rows], scans)
    assert [row.result for row in store.load("latest").rows] == [it.result for it in scans.values()]


def test_sql_and_python_apply_every_policy_alike(store):
    rows = [
        make_row(f"{label}-{word}-{score}", label, word, score=score)
        for label in Label
        for word in [*Label, "timeout", "not_scanned"]
        for score in (None, 49.9, 50)
    ]
    scans = {row.unit.id: Scan(result=row.result) for row in rows if row.scan_id}
    store.add(make_info(), [row.unit for row in rows], scans)
    query = "SELECT unit_id, outcome, cell FROM evaluate(?, ?) ORDER BY unit_id"
    for positive in ("malicious", "suspicious"):
        for threshold in (None, 50):
            run = store.load("latest", Policy(positive=positive, threshold=threshold))
            with store.reading() as connection:
                in_sql = connection.execute(query, [positive, threshold]).fetchall()
            assert in_sql == [(row.unit.id, row.result.outcome, run.cell(row)) for row in run.rows]


def test_a_live_journal_is_folded_as_it_grows_and_no_scan_counts_twice(store, monkeypatch):
    monkeypatch.setattr(folding, "_BATCH_BYTES", 100)
    with begin(store, "abc") as journal:
        journal.append(entry("a"))
        assert outcomes(store) == ["scored", "not_scanned", "not_scanned"]
        journal.append(entry("b", "timeout"))
        assert outcomes(store) == ["scored", "timeout", "not_scanned"]
        assert store.find("latest").status == "running"
        kept = journal.path.read_bytes()
    assert store.find("latest").status == "interrupted"
    assert not journal.path.exists()
    journal.path.write_bytes(kept)  # as if killed between the commit and the deletion
    assert (count(store, "scans"), count(store, "units")) == (2, 3)


def test_scans_are_stored_in_bulk(store):
    class Counting:
        def __getattr__(self, name):
            calls.append(name)
            return getattr(connection, name)

    calls, unit_ids = [], [str(number) for number in range(8000)]
    scan = Scan(result=result_of("benign"), findings=(Finding(rule="R"),) * 10)
    with store.writing() as connection, begin(store, unit_ids) as journal:
        for unit_id in unit_ids:
            journal.append(ScanEntry(run_id=RUN.id, unit_id=unit_id, fingerprint="f", scan=scan))
        connection.commit()
        folding.fold(Counting(), find_journals(store.path))
        connection.begin()
    assert (count(store, "findings"), len(calls) < 50) == (80_000, True)


def test_torn_and_damaged_lines_cost_only_themselves(store):
    with begin(store, "abc") as journal:
        pass
    a, b, c = (entry(name).model_dump_json().encode() for name in "abc")
    with journal.path.open("ab") as file:
        file.write(a[:50] + b"\xff\0\0\n" + b'{"type":"run",\n' + b + b"\n" + c[:-1])
    assert outcomes(store) == ["not_scanned", "scored", "not_scanned"]


def test_a_verdict_outranks_a_later_failure_and_a_failure_outranks_a_cancelled_scan(store):
    with begin(store, "ab") as journal:
        for each in (
            entry("a"),
            entry("a", "error"),
            entry("b", "timeout"),
            entry("b", "not_scanned"),
        ):
            journal.append(each)
    assert outcomes(store) == ["scored", "timeout"]


def test_only_unexpired_verdicts_of_the_same_fingerprint_can_be_reused(store):
    now = datetime.now(UTC)
    with begin(store, "a") as journal:
        journal.append(entry("new", finished_at=now - timedelta(days=6.9)))
        journal.append(entry("old", finished_at=now - timedelta(days=7.1)))
        journal.append(entry("other", fingerprint="another"))
        journal.append(entry("failed", "degraded"))
    with store.reading() as connection:
        for days, expected in ((7, ["new"]), (None, ["old", "new"])):
            scanner = RUN.scanner.model_copy(update={"reuse_days": days})
            assert [scan.unit_id for scan in reusable_scans(connection, scanner)] == expected


def test_a_run_is_found_by_id_prefix_name_or_latest(store):
    unit = make_row("a", "benign", "benign").unit
    for day, (run_id, name) in enumerate([("ab1", "main"), ("ab2", "main"), ("c", None)], 1):
        store.add(
            make_info(id=run_id, name=name, started_at=datetime(2026, 1, day, tzinfo=UTC)),
            [unit],
            {},
        )
    assert [store.find(ref).id for ref in ("latest", "main", "ab1")] == ["c", "ab2", "ab1"]
    with pytest.raises(SetupError, match="several run ids"):
        store.find("ab")
    with pytest.raises(SetupError, match="Did you mean 'main'"):
        store.find("mian")


COUNTS_STARTS = """
import atexit, duckdb
from pytest_skillbench.store import file

file._idle_engines.clear()
connect, starts = duckdb.connect, []
duckdb.connect = lambda *args, **how: starts.append(how) or connect(*args, **how)
atexit.register(lambda: print("Starts of DuckDB:", len(starts), flush=True))
"""


def test_each_command_starts_duckdb_once(project, monkeypatch):
    project.skills({"malicious/a": "malicious", "malicious/b": "benign", "benign/c": "malicious"})
    project.write("conftest.py", COUNTS_STARTS)
    first = project.bench("--skillbench-name=first")
    second = project.bench("--skillbench-baseline=first", "--skillbench-report=report.html")
    assert [it.out.splitlines()[-1] for it in (first, second)] == ["Starts of DuckDB: 1"] * 2

    starts, connect = [], duckdb.connect
    monkeypatch.setattr(
        duckdb, "connect", lambda *args, **how: starts.append(how) or connect(**how)
    )
    monkeypatch.chdir(project.path)
    for command in (
        "runs",
        "report",
        "compare first latest",
        "show malicious/a",
        "scan malicious/a",
        "clusters",
        "trend",
        "query false-negatives",
        "query 'FROM selected'",
        "export latest --rows=rows.parquet",
        "remove first --yes",
    ):
        starts.clear()
        monkeypatch.setattr(file, "_idle_engines", [])
        finished = skillbench(*shlex.split(command))
        assert (finished.code, len(starts)) == (0, 1), f"{command}\n{finished.err}"


def test_between_two_reads_another_program_can_write_the_file(store):
    store.add(make_info(), [], {})
    assert len(store.runs()) == 1
    empty = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('DELETE FROM run_records')"
    subprocess.run([sys.executable, "-c", empty, store.path], check=True)
    assert store.runs() == []


def a_text_file(path):
    path.write_text("id,label\n")


def a_strangers_database(path):
    with duckdb.connect(str(path)) as connection:
        connection.execute("CREATE TABLE runs (id INTEGER)")


def a_newer_database(path):
    with Store(path).writing() as connection:
        connection.execute("UPDATE skillbench SET format = 99")


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (a_text_file, "not a skillbench"),
        (a_strangers_database, "not a skillbench"),
        (a_newer_database, "has format 99"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_untouched(store, make, phrase):
    make(store.path)
    before = store.path.read_bytes(), set(store.path.parent.rglob("*"))
    for act in (store.runs, lambda: store.add(make_info(), [], {}), lambda: store.remove(["a"])):
        with pytest.raises(SetupError, match=phrase):
            act()
    assert (store.path.read_bytes(), set(store.path.parent.rglob("*"))) == before


def test_a_journal_of_a_newer_format_is_refused_and_kept(store):
    journal_folder(store.path).mkdir()
    (newer := journal_folder(store.path) / "1-1.run.gw0.v99.jsonl").write_text("{}\n")
    with pytest.raises(SetupError, match="newer pytest-skillbench"):
        store.runs()
    assert newer.exists()


def cut_short(data, share):
    return data[: int(len(data) * share)]


def overwritten(data, share):
    at = int(len(data) * share)
    return data[:at] + b"\xa5" * (len(data) // 8) + data[at + len(data) // 8 :]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.002, 0.1, 0.45, 0.8])
@pytest.mark.parametrize("damage", [cut_short, overwritten])
def test_a_damaged_file_is_refused_and_left_untouched(store, damage, share):
    chance = random.Random(0)
    rows = [make_row(str(number), "benign", "benign") for number in range(200)]
    scans = {
        row.unit.id: Scan(result=row.result, report=chance.randbytes(20_000).hex()) for row in rows
    }
    store.add(make_info(1), [row.unit for row in rows], scans)
    store.path.write_bytes(damaged := damage(store.path.read_bytes(), share))
    with begin(store, "a") as waiting:
        waiting.append(entry("a"))
    for command in (["runs"], ["report"], ["query", "rules"], ["remove", "latest", "--yes"]):
        finished = skillbench(*command, "--db", store.path)
        assert (finished.code, "is damaged or cut short" in finished.err) == (4, True), finished
    assert store.path.read_bytes() == damaged
    assert waiting.path.exists()


@pytest.mark.slow
def test_a_run_is_stored_under_a_memory_cap_of_1_gb(project):
    project.skills({"malicious/a": "malicious", "benign/b": "benign"})
    session = project.bench(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, [1 << 30] * 2)
    )
    assert session.code == 0, session.out
    assert set(project.outcomes().values()) == {"scored"}
