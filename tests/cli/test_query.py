import signal
import subprocess
import sys

import psutil
import pytest

from pytest_skillbench.store.queries import named_queries
from support.assessments import rows_of
from support.cli import skillbench
from support.projects import PATIENCE, wait_until
from support.querying import query, store_run
from support.runs import make_row, make_run

AWKWARD = "x'); DROP TABLE units; --"


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("query") / "results.duckdb"
    rows = [
        *rows_of(tp=2, tn=1),
        make_row("=cmd()", "malicious", "suspicious", facets={AWKWARD: "v"}),
    ]
    return store_run(path, make_run(rows, id=AWKWARD, name="first"))


def test_without_an_argument_it_lists_the_queries_and_needs_no_database(tmp_path):
    listed = query(tmp_path / "none.duckdb")
    assert [row["name"] for row in listed] == list(named_queries())
    assert all(row["shows"][0].isupper() and row["shows"].endswith(".") for row in listed)
    assert not any(tmp_path.iterdir())


def test_a_named_query_can_be_read_and_run_as_your_own(db):
    sql = skillbench("query", "False_Negatives", "--show-sql").out
    assert query(db, "--run=first", "--", sql)[0]["unit_id"] == "=cmd()"


def test_your_own_sql_sees_the_run_under_the_chosen_policy(db):
    sql = "SELECT count(*) AS caught FROM selected WHERE cell = 'tp'"
    assert query(db, sql) == [{"caught": 2}]
    assert query(db, sql, "--positive=Suspicious") == [{"caught": 3}]
    assert query(db, sql, "--threshold=5") == [{"caught": 0}]


@pytest.mark.parametrize(
    "sql",
    ["DESCRIBE selected", "SHOW TABLES", "PIVOT selected ON cell GROUP BY label", "FROM runs;"],
)
def test_any_kind_of_reading_is_allowed(db, sql):
    assert query(db, sql)


def test_columns_of_one_name_are_all_kept(db):
    assert list(query(db, "SELECT 1 AS a, 2 AS a")[0].values()) == [1, 2]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("table", "unit_id  score\n-------  -----\n=cmd()     n/a\n"),
        ("csv", "unit_id,score\n'=cmd(),\n"),
        ("json", '[\n{"unit_id": "=cmd()", "score": null}\n]\n'),
        ("markdown", "| unit_id | score |\n|---|--:|\n| =cmd() | n/a |\n"),
    ],
)
def test_formats(db, layout, expected):
    sql = "SELECT unit_id, score FROM selected WHERE cell = 'fn'"
    assert skillbench("query", sql, "--db", db, "--format", layout).out == expected


def test_a_run_id_and_a_facet_are_values_and_never_sql(db):
    rows = query(db, "metrics", "--run", AWKWARD, "--by", AWKWARD)
    assert [(row["facet"], row["fn"]) for row in rows] == [(AWKWARD, 1)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM units",
        "SELECT 1; DROP TABLE scans",
        "COPY units TO '{db}.csv'",
        "COPY units TO '{db}' (FORMAT csv, USE_TMP_FILE false)",
        "COPY units TO '{db}.wal' (FORMAT csv, USE_TMP_FILE false)",
        "WITH written AS (COPY units TO '{db}.csv') FROM written",
        "EXPLAIN ANALYZE COPY units TO '{db}.csv'",
        "EXPORT DATABASE '{db}.export'",
        "ATTACH '{db}.other' AS other",
        "RESET disabled_filesystems; COPY units TO '{db}.csv'",
        "PRAGMA profiling_output = '{db}.json'; PRAGMA enable_profiling = 'json'; SELECT 1",
        "FROM read_blob('{db}')",
    ],
)
def test_sql_changes_neither_the_database_nor_any_file(db, sql):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in db.parent.rglob("*")}

    before = files()
    finished = skillbench("query", sql.format(db=db), "--db", db)
    assert (finished.code, finished.out) == (4, "")
    assert files() == before


def test_it_works_while_a_shell_holds_the_database(db):
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, db], **pipes) as shell:
        shell.stdout.readline()
        assert query(db, "metrics")[0]["tp"] == 2
        shell.communicate(b"\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["false-negative"], "Did you mean 'false-negatives'?"),
        ([" "], "There is no query"),
        (["SELECT nope FROM units"], '"nope" not found'),
        (["SELECT error(chr(27) || '[2J')"], "\\x1b[2J"),
        (["SELECT '\udcff'::INT"], "\\xff"),
        (["-- only a comment"], "selects nothing"),
        (["metrics", "--by=knd"], "Did you mean 'kind'?"),
        (["timing", "--by=kind"], "does not use --by"),
        (["metrics", "--run=frist"], "Did you mean 'first'?"),
        (["metrics", "--threshold=nan"], "finite"),
    ],
)
def test_a_mistake_gets_a_message(db, args, message):
    finished = skillbench("query", "--db", db, *args[1:], "--", args[0])
    assert finished.code == 4
    assert message in finished.err


@pytest.mark.slow
def test_ctrl_c_stops_an_endless_query(db):
    sql = "SELECT count(*) FROM range(100_000_000_000_000)"
    command = [sys.executable, "-m", "pytest_skillbench", "query", sql, "--db", db]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            # Start-up takes less CPU than this, so the query is under way.
            wait_until(lambda: psutil.Process(process.pid).cpu_times().user > 2.5)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, err.strip()) == (2, "Stopped.")


def test_a_missing_database_is_not_created(tmp_path):
    finished = skillbench("query", "metrics", "--db", tmp_path / "none.duckdb")
    assert (finished.code, list(tmp_path.iterdir())) == (4, [])
    assert "no runs" in finished.err
