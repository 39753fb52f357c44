import itertools
from datetime import UTC, datetime

import pytest

from pytest_skillbench.audit.run_finding import history_checks
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.scan import Effort, Finding, Scan, ScannerInfo
from pytest_skillbench.model.unit import CorpusInfo
from pytest_skillbench.store.database import Store
from support.audits import make_clean_corpus, outcome_of
from support.runs import make_info, make_row, result_of

ELSEWHERE = CorpusInfo(name="corpus", location="/elsewhere", format="folders")
DIGEST = "d" * 64


@pytest.fixture
def corpus(tmp_path):
    return load_corpus(str(make_clean_corpus(tmp_path / "corpus", each=1)), tmp_path)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results.duckdb")


@pytest.fixture
def add_run(store, corpus):
    days = itertools.count(1)

    def add(adapter="command", scan=None, **fields):
        day, unit = next(days), make_row("u", "benign", "benign").unit
        defaults = {
            "id": f"run{day}",
            "started_at": datetime(2026, 1, day, tzinfo=UTC),
            "corpus": corpus.info,
            "scanner": ScannerInfo(name=adapter, adapter=adapter, fingerprint="f"),
        }
        scan = Scan(result=result_of("benign"), effort=Effort(seconds=1), **scan or {})
        store.add(make_info(1, **defaults | fields), [unit], {"u": scan})

    return add


def test_a_missing_database_is_not_created(corpus, store, tmp_path):
    assert {check.status for check in history_checks(corpus, DIGEST, store)} == {"unchecked"}
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_only_each_scanners_newest_real_run_on_this_corpus_counts(corpus, store, add_run):
    add_run(blind=False)
    add_run()
    add_run("moved", corpus=ELSEWHERE, corpus_digest=DIGEST)
    add_run("other", corpus=ELSEWHERE, blind=False)
    add_run("predictions", blind=False)
    assert outcome_of(history_checks(corpus, DIGEST, store), "blind") == (
        "passed",
        "command, run run2: blind.\nmoved, run run3: blind.",
    )


def test_stored_text_is_searched_for_the_secrets_that_are_set(corpus, store, add_run, monkeypatch):
    scan = {"report": r'{"key": "in\"report"}', "findings": [Finding(message="a in-finding b")]}
    add_run(scan=scan, command="pytest --x=in-command")

    def secrets_check():
        return outcome_of(history_checks(corpus, DIGEST, store), "secrets")

    assert secrets_check()[0] == "unchecked"
    monkeypatch.setenv("A_KEY", "nowhere-stored")
    assert secrets_check() == ("passed", "Searched 1 run for the present values of A_KEY")
    for name, value in {"B_KEY": 'in"report', "C_KEY": "in-finding", "D_KEY": "in-command"}.items():
        monkeypatch.setenv(name, value)
    status, evidence = secrets_check()
    assert status == "failed"
    assert evidence.endswith("values B_KEY C_KEY D_KEY")
