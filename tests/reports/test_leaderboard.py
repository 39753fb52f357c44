"""The table of scanners by corpora, in each format."""

import csv
import json
import re
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.model.run import PerScan
from pytest_skillbench.model.scan import Effort
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.document import Chart
from pytest_skillbench.reports.leaderboard import leaderboard_report, leaderboard_summary
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.saving import save
from pytest_skillbench.runs.record import configuration
from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.assessments import corpus_info
from support.runs import make_info, make_row, make_run, make_variant


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr(charts, "can_draw", lambda: False)


def run_of(scanner, corpus="ours", *, caught=20, size=20, model=None, scores=True, **row):
    words = [("malicious", "malicious" if n < caught else "benign") for n in range(size)]
    rows = [
        make_row(f"{label}-{n}", label, word, score=len(word) if scores else None, **row)
        for n, pair in enumerate(words)
        for label, word in (pair, ("benign", "benign"))
    ]
    info = make_info().scanner.model_copy(
        update={"name": scanner, "model": model, "network": "none"}
    )
    return make_run(rows, scanner=info, corpus=corpus_info(name=corpus))


def printed(*runs):
    return as_text(leaderboard_summary(leaderboard([*map(assess, runs)])), 80)


def written(path, *runs):
    assert not save([*map(assess, runs)], [path]).problems
    return path.read_text(encoding="utf-8")


def test_the_table_fits_a_terminal_and_says_which_gaps_are_real():
    paid = {"model": "m", "effort": Effort(seconds=12.0, cost=0.035), "reused": True}
    text = printed(
        run_of("baseline", caught=5),
        run_of("skillspector", **paid),
        run_of("baseline", "theirs", size=2),
    )
    lines = [" ".join(line.split()) for line in text.splitlines()]
    at = lines.index("units recall FPR F1 coverage time cost")
    assert lines[at + 1 : at + 4] == [
        "ours",
        "1. skillspector 40 1.000 0.000 1.000 1.000 12 s $35.00",
        ".84-1.00 .00-.16 .91-1.00",
    ]
    assert lines[at + 6 : at + 8] == ["theirs", "1. baseline 4 1.000 0.000 1.000 1.000 0.10 s none"]
    assert "1 gap is significant, allowing for 2 comparisons. The others may be luck." in lines
    assert "- skillspector on ours has higher recall than baseline." in lines
    assert "theirs has an exact copy of 4 of the 40 units of ours" in text


def test_a_scanner_whose_network_is_unknown_is_not_called_free():
    run = run_of("skillspector")
    scanner = run.info.scanner.model_copy(update={"network": "unknown"})
    text = printed(run.with_info(scanner=scanner), run_of("b"))
    assert re.search(r"skillspector .* s +unknown\n", text)
    assert max(map(len, text.splitlines())) <= 80


def test_robust_recall_stands_beside_recall_and_still_fits(tmp_path):
    run = run_of("skillspector", model="m", effort=Effort(seconds=0.41, cost=0.035))
    forms = [make_variant(row, "crlf", "benign") for row in run.rows[-5:]]
    varied = run.with_rows([*run.rows, *forms]).with_info(variants=("crlf",))
    lines = [" ".join(it.split()) for it in printed(varied, run_of("b", caught=5)).splitlines()]
    at = lines.index("units recall robust FPR F1 coverage time")
    assert lines[at + 1 : at + 6] == [
        "cost",
        "ours",
        "1. skillspector 40 1.000 0.750 0.000 1.000 1.000 0.41 s",
        ".84-1.00 .53-.89 .00-.16 .91-1.00 $35.00",
        "2. b 40 0.250 n/a 0.000 0.400 1.000 0.10 s",
    ]
    (row,) = csv.DictReader(written(tmp_path / "t.csv", varied).splitlines())
    assert row["robust_recall"] == "0.75"
    assert "differ in their variants" in printed(varied, varied.with_info(variants=("bom",)))


def test_unlabelled_skills_have_a_flag_rate_and_no_rank(tmp_path):
    def field(scanner, flagged):
        words = ["malicious"] * flagged + ["benign"] * (10 - flagged)
        rows = [make_row(f"u{n}", "unlabelled", word) for n, word in enumerate(words)]
        return run_of(scanner, "field").with_rows(rows)

    runs = field("a", 1), field("b", 5)
    alone, beside = printed(*runs), printed(*runs, run_of("a"))
    assert re.search(r"\nb +10 +0.500 \(0.24-0.76\) +1.000 +0.10 s +none\n", alone)
    assert not re.search("n/a|1\\. |gap", alone)
    assert re.search(r"(?s)\nours\n1\. a .*\nb on field +10 +0.500", beside)
    _, row = csv.DictReader(written(tmp_path / "t.csv", *runs).splitlines())
    assert (row["rank"], row["unlabelled_units"], row["flag_rate"]) == ("", "10", "0.5")
    for name in ("t.tex", "t.html"):
        assert "0.500 (0.24-0.76)" in written(tmp_path / name, *runs)


def test_a_notice_says_when_the_runs_of_a_corpus_differ_in_units():
    assert "differ in their units" in printed(run_of("a"), run_of("b", size=2))
    assert "differ in their units" not in printed(run_of("a"), run_of("b"))


def test_a_model_without_a_price_is_not_free():
    assert re.search(r"1\. a .* unknown\n", printed(run_of("a", model="m"), run_of("b")))


def test_a_scorecard_keeps_the_time_and_cost_of_scans_that_were_reused(tmp_path):
    path = tmp_path / "card.json"
    card = json.loads(written(path, run_of("a", effort=Effort(seconds=2, cost=0.5), reused=True)))
    assert assess(read_scorecard(path)).spending.per_scan == PerScan(2, 0.5)
    for replayed, seconds in ((0, 3), (1, None)):
        card["spending"] = {"timing": {"median": 3}, "calls": {"replayed": replayed}}
        path.write_text(json.dumps(card))
        assert assess(read_scorecard(path)).spending.per_scan == PerScan(seconds, None)


def test_csv_has_a_row_for_each_run_and_no_formula(tmp_path):
    runs = run_of("=1+1", "@ours"), run_of("-b", "@ours", caught=5)
    first, second = csv.DictReader(written(tmp_path / "t.csv", *runs).splitlines())
    assert (first["corpus"], first["scanner"], first["recall_beats"]) == ("'@ours", "'=1+1", "'-b")
    assert (second["units"], second["recall"], second["recall_beats"]) == ("40", "0.25", "")
    assert float(second["recall_low"]) == assess(runs[1]).rates["recall"].low


def test_latex_keeps_names_as_text(tmp_path):
    text = written(tmp_path / "t.tex", run_of("\\input{x}&_%$#^~--\nz", "[ours]"))
    name = r"\textbackslash{}input\{x\}\&\_\%\$\#\textasciicircum{}\textasciitilde{}-{}-"
    (row,) = (line for line in text.splitlines() if line.startswith("{[}ours{]} & 1. " + name))
    assert row.count(" & ") == 8
    assert "1.000 (0.84-1.00)" in row


@pytest.mark.parametrize("name", ["t.csv", "t.tex"])
def test_a_table_of_one_run_carries_its_notices(tmp_path, name):
    void = run_of("a").with_info(voided="It changed.")
    assert "Void, so these figures prove nothing" in written(tmp_path / name, void)


@pytest.mark.parametrize("name", ["t.csv", "t.tex", "t.md", "t.html", "t.json"])
def test_a_run_without_units_has_a_row(tmp_path, name):
    assert "empty" in written(tmp_path / name, run_of("a"), replace(run_of("empty"), rows=()))


def test_each_corpus_has_one_pair_of_curves_with_every_scanner():
    runs = [run_of("a"), run_of("b", caught=5), run_of("c", scores=False), run_of("a", "theirs")]
    report = leaderboard_report(leaderboard([*map(assess, runs)]))
    drawn = [
        [
            sorted({it["name"][2:] for it in layer["data"]["values"]})
            for layer in block.spec["layer"]
        ]
        for section in report.sections
        for block in section.blocks
        if isinstance(block, Chart) and block.table.title in ("ROC curves", "Precision and recall")
    ]
    assert drawn == [[["a", "b"], ["a", "b", "c"]]] * 2 + [[["a"], ["a"]]] * 2


def test_the_command_in_a_report_names_the_configuration_that_it_needs(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    assert configuration(tmp_path) == []
    (tmp_path / "pytest.ini").write_text("[pytest]\nskillbench_scanner = mine\n")
    (tmp_path / "scanners.toml").touch()
    run = run_of("a").with_info(command="pytest", configuration=tuple(configuration(tmp_path)))
    needs = "# In a folder with the project's scanners.toml, pytest.ini\n$ pytest\n"
    assert needs in written(tmp_path / "report.md", run)


def test_the_json_table_lists_no_units_of_any_kind(tmp_path):
    run = run_of("a")
    others = make_variant(run.rows[0], "crlf", "benign"), make_row("u", "unlabelled", "benign")
    varied = run.with_rows([*run.rows, *others]).with_info(variants=("crlf",))
    for entry in json.loads(written(tmp_path / "t.json", varied, run_of("b")))["leaderboard"]:
        assert not entry.keys() & {"units", "unlabelled_units", "variant_units"}
