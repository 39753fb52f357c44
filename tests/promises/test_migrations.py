"""An older database is brought to today's format whole, or not at all."""

import fcntl
import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from pytest_skillbench.model.run import FORMAT
from pytest_skillbench.store import schema
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import journal_folder
from support.cli import skillbench

FIRST = Path(__file__).with_name("format-1")
COUNTS = json.loads((FIRST / "counts.json").read_text())
CATALOGUE = """
    SELECT table_name, column_name, data_type, ordinal_position FROM information_schema.columns
    UNION ALL SELECT view_name, sql, '', 0 FROM duckdb_views() WHERE NOT internal
    ORDER BY ALL
"""


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "results.duckdb"
    path.write_bytes(gzip.decompress((FIRST / "results.duckdb.gz").read_bytes()))
    shutil.copytree(FIRST / "results.duckdb.journals", journal_folder(path))
    return path


def in_the_shell(path, query):
    with duckdb.connect(str(path), read_only=True) as connection:
        return connection.execute(query).fetchall()


def format_of(path):
    return in_the_shell(path, "SELECT format FROM skillbench")[0][0]


def counts(path):
    with Store(path).reading() as connection:
        return {query: connection.execute(query).fetchone()[0] for query in COUNTS}


def python(code, path):
    return subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE, text=True)


def test_a_migrated_file_has_the_schema_of_a_new_one_and_keeps_the_users_tables(old, tmp_path):
    with duckdb.connect(str(old)) as connection:
        connection.execute('CREATE TABLE "my ""notes" AS SELECT 7 AS note')
    assert counts(old) == COUNTS
    with Store(new := tmp_path / "new.duckdb").writing() as connection:
        connection.execute('CREATE TABLE "my ""notes" AS SELECT 7 AS note')
    assert format_of(old) == FORMAT
    assert in_the_shell(old, CATALOGUE) == in_the_shell(new, CATALOGUE)
    assert in_the_shell(old, 'FROM "my ""notes"') == [(7,)]


def test_a_corrected_view_reaches_an_existing_file(old, monkeypatch):
    Store(old).runs()
    script = schema._script
    corrected = "CREATE OR REPLACE VIEW fired AS SELECT 'corrected' AS rule;"
    monkeypatch.setattr(schema, "_script", lambda name: script(name) + corrected)
    monkeypatch.setattr(schema, "_views_hash", schema._views_hash.__wrapped__)
    assert Store(old).ask("FROM fired").rows == [("corrected",)]
    assert in_the_shell(old, "FROM fired") == [("corrected",)]


@pytest.mark.slow
def test_a_kill_in_mid_migration_leaves_the_old_format_and_the_next_command_finishes(old):
    killed_after_the_tables = """if True:
        import os, pathlib, sys
        from pytest_skillbench.store import schema
        from pytest_skillbench.store.database import Store
        script = schema._script
        schema._views_hash = lambda: ""
        schema._script = lambda it: os.kill(os.getpid(), 9) if it == "views.sql" else script(it)
        Store(pathlib.Path(sys.argv[1])).runs()
    """
    before = in_the_shell(old, CATALOGUE)
    with python(killed_after_the_tables, old) as process:
        assert process.wait() == -signal.SIGKILL
    assert (format_of(old), in_the_shell(old, CATALOGUE)) == (1, before)
    assert counts(old) == COUNTS


@pytest.mark.slow
def test_two_commands_at_once_migrate_it_once(old):
    count_runs = """if True:
        import pathlib, sys
        from pytest_skillbench.store.database import Store
        print(len(Store(pathlib.Path(sys.argv[1])).runs()))
    """
    processes = [python(count_runs, old) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == ["3\n", "3\n"]
    assert (counts(old), format_of(old)) == (COUNTS, FORMAT)


def test_a_file_that_a_shell_holds_is_read_from_a_copy(old):
    with duckdb.connect(str(old), read_only=True):
        assert counts(old) == COUNTS
    assert format_of(old) == 1


@pytest.mark.slow
def test_it_waits_for_a_run_of_the_older_release(old, project):
    project.skills({"malicious/a": "malicious"})
    before = old.read_bytes(), sorted(journal_folder(old).glob("*.jsonl"))
    with next(journal_folder(old).glob("*.controller.*")).open() as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        listed = skillbench("runs", "--db", old)
        assert (listed.code, "running" in listed.out) == (0, True)
        project.bench(f"--skillbench-db={old}").assert_refused("An older pytest-skill")
    assert (old.read_bytes(), sorted(journal_folder(old).glob("*.jsonl"))) == before
    assert project.bench(f"--skillbench-db={old}").code == 0
    assert len(Store(old).runs()) == 4
