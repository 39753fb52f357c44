"""What holds for every format."""

from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import EarlyDecision, Scope, Status
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.saving import check_report_paths, save
from pytest_skillbench.reports.summary import summary
from support.assessments import corpus_info, hostile_run, rows_of
from support.runs import make_row, make_run

ROWS = rows_of(tp=2, fn=1, tn=2)


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr(charts, "can_draw", lambda: False)


def every_format(folder, *runs):
    assessments = [assess(run) for run in runs]
    paths = [folder / "new" / f"report.{suffix}" for suffix in ("json", "md", "HTML")]
    save(assessments, paths)
    terminal = " ".join(as_text(summary(assessments[0], verbose=True)).split())
    return [*(path.read_text(encoding="utf-8") for path in paths), terminal]


@pytest.mark.parametrize(
    ("fields", "in_words", "in_json"),
    [
        (
            {"scope": Scope(corpus_units=900, filters=("--skillbench-limit=3",))},
            "5 of 900 units (3 malicious, 2 benign), selected by --skillbench-limit=3",
            '"corpus_units": 900',
        ),
        ({"scope": Scope(corpus_units=9, retry_of="abc")}, "Biased subset", '"retry_of": "abc"'),
        ({"scope": Scope(corpus_units=9, shard=(2, 3))}, "Shard 2 of 3", '"shard": [\n'),
        ({"blind": False}, "Unblinded", '"blind": false'),
        ({"corpus": corpus_info(warnings=("Two are missing",))}, "Two are missing", "Two are"),
        (
            {"status": Status.INTERRUPTED, "stop_reason": "out of budget"},
            "Interrupted after 5 of 5 scans: out of budget.",
            '"status": "interrupted"',
        ),
        (
            {
                "status": Status.STOPPED_EARLY,
                "early_decisions": (EarlyDecision(gate="the gate", passed=True, scans=5),),
            },
            "Stopped early, after 5 of 5 scans, once a sequential test had decided: the gate",
            '"gate": "the gate"',
        ),
    ],
)
@pytest.mark.parametrize("runs", [1, 2], ids=["report", "leaderboard"])
def test_every_report_marks_what_limits_its_figures(tmp_path, fields, in_words, in_json, runs):
    card, *others = every_format(tmp_path, *[make_run(ROWS, **fields)] * runs)
    assert in_json in card
    assert [in_words in text for text in others] == [True] * 3


def test_every_report_counts_presumed_labels(tmp_path):
    rows = [replace(row, unit=replace(row.unit, presumed=True)) for row in ROWS]
    card, *others = every_format(tmp_path, make_run(rows))
    assert '"presumed_labels": 5' in card
    assert all("Presumed labels: 5 units" in text for text in others)


def test_no_report_holds_a_message_or_a_column_of_free_text(tmp_path):
    run = hostile_run("name")
    wordy = make_row("wordy", "malicious", "benign", facets={"why": "SAMPLE TEXT " * 10})
    for text in every_format(tmp_path, replace(run, rows=(*run.rows, wordy))):
        assert "SAMPLE TEXT" not in text


@pytest.mark.parametrize(
    "rows",
    [[], rows_of(lost_malicious=1, lost_benign=1, facets={"vector": "PI", "behavior": "B1"})],
    ids=["no unit", "nothing scored"],
)
def test_a_run_with_no_verdict_is_still_reported(tmp_path, rows):
    run = make_run(rows, corpus=corpus_info(main_facets=("vector", "absent")))
    card, *others = every_format(tmp_path, run)
    assert '"value": null' in card
    assert all("n/a" in text for text in others)


def test_the_step_summary_is_added_to_even_with_no_report_asked_for(tmp_path, monkeypatch):
    path = tmp_path / "summary"
    path.write_text("Earlier step")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    save([assess(make_run(ROWS))], [])
    assert path.read_text(encoding="utf-8").startswith("Earlier step\n# fake on corpus\n")


def test_a_step_summary_out_of_reach_is_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "absent" / "summary"))
    save([assess(make_run(ROWS))], [])
    assert "Cannot add to GITHUB_STEP_SUMMARY" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [("report.pdf", "End its name in"), ("taken.md", "is a folder"), ("file/a.md", "not a folder")],
)
def test_a_bad_path_is_refused_in_advance(tmp_path, name, message):
    (tmp_path / "taken.md").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=message):
        check_report_paths([tmp_path / "new" / "fine.json", tmp_path / name])


def test_one_failed_report_does_not_cost_the_others(tmp_path):
    (tmp_path / "taken.md").mkdir()
    saved = save([assess(make_run(ROWS))], [tmp_path / "taken.md", tmp_path / "card.json"])
    assert ["Cannot write" in problem for problem in saved.problems] == [True]
    assert (tmp_path / "card.json").exists()
