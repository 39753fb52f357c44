import json
from datetime import UTC, datetime

import pytest

from pytest_skillbench.model.scan import Finding, Scan
from pytest_skillbench.reports import charts
from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.runs import make_info, make_row

OLD = {"a": ("malicious", 90), "b": ("malicious", 70), "c": ("benign", 10), "d": ("benign", 0)}
NEW = OLD | {"b": ("suspicious", 40)}
FINDING = Finding(rule="E1", file="run.py", line=3, message="<b>SAMPLE TEXT</b>")


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store") / "results.duckdb")
    for day, (name, answers) in enumerate({"old": OLD, "new": NEW}.items(), 1):
        rows = [
            make_row(unit, "benign" if unit == "d" else "malicious", word, score=score)
            for unit, (word, score) in answers.items()
        ]
        info = make_info(
            len(rows),
            id=str(day) * 12,
            name=name,
            started_at=datetime(2026, 1, day, tzinfo=UTC),
            gates=("recall>=0.5",) if name == "new" else ("regressions<=0",),
            command="pytest --skillbench=corpus",
        )
        scans = {row.unit.id: Scan(result=row.result, findings=(FINDING,)) for row in rows}
        store.add(info, [row.unit for row in rows], scans)
    return store.path


@pytest.fixture
def report(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(charts, "can_draw", lambda: False)
    return lambda *args: skillbench("report", "--db", database, *args)


def test_the_latest_run_is_judged_by_its_own_gates_unless_others_are_given(report):
    own, other = report(), report("--gate", "recall>=0.3")
    assert (own.code, other.code) == (1, 0)
    assert "FAILED recall>=0.5: 0.333" in own.out.splitlines()
    assert "PASSED recall>=0.3: 0.333" in other.out.splitlines()


def test_a_stored_run_is_scored_again_and_the_report_says_how(report, tmp_path):
    finished = report("new", "--threshold=5", "--report=card.json", "--report=report.md")
    assert finished.code == 0
    card = json.loads((tmp_path / "card.json").read_text())
    assert card["confusion"] == {"tp": 3, "fp": 0, "tn": 1, "fn": 0}
    commands = "$ pytest --skillbench=corpus\n$ skillbench report latest --threshold=5.0\n"
    assert commands in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_the_prevalence_can_be_chosen(report):
    assert "precision at 5% prevalence" in report("--prevalence=5%").out


def test_a_scorecard_or_a_run_can_be_the_baseline(report):
    report("old", "--report=base.json")
    for baseline in ("base.json", "old"):
        finished = report("new", "--gate=recall>=0", "--baseline", baseline)
        assert finished.code == 1
        assert "FAILED no worse than baseline: worse" in finished.out


def test_a_stored_gate_on_a_comparison_does_not_pass_without_its_baseline(report):
    alone = report("old")
    assert alone.code == 1
    assert "FAILED regressions<=0: cannot be judged" in alone.out
    assert "PASSED regressions<=0" in report("old", "--baseline=new").out


def test_several_runs_make_a_leaderboard(report, tmp_path):
    finished = report("new", "old", "--report=board.json", "--report=board.md")
    assert finished.code == 1
    assert finished.out.index("1. fake (old)") < finished.out.index("2. fake (new)")
    board = json.loads((tmp_path / "board.json").read_text())["leaderboard"]
    assert [(each["rank"], each["run"]["name"]) for each in board] == [(1, "old"), (2, "new")]
    assert board[1]["gates"][0]["passed"] is False
    table = (tmp_path / "board.md").read_text("utf-8").replace("\\", "")
    assert "| 1. fake (old) | 4 | 0.667 " in table


def test_sample_text_is_quoted_only_on_request_and_only_in_html(report, tmp_path):
    report("--report=plain.html")
    report("--sample-text", "--report=full.html", "--report=full.md", "--report=full.json")
    texts = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert [name for name, text in texts.items() if "SAMPLE TEXT" in text] == ["full.html"]
    assert r"run.py:3 \u003cb\u003eSAMPLE TEXT" in texts["full.html"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("nwe", "Did you mean 'new'?"),
        ("--gate=recall", "needs quotes"),
        ("--gate=recall[knd=skill]>=1", "Did you mean 'kind'?"),
        ("--baseline=absent.json", "Cannot read absent.json"),
        ("--report=report.txt", "End its name in"),
        ("--prevalence=nan", "between 0 and 1"),
        ("--prevalence=5", "between 0 and 1"),
        ("--sample-text", "--report=FILE.html"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_4(report, argument, message):
    finished = report(argument)
    assert (finished.code, finished.out) == (4, "")
    assert message in finished.err
