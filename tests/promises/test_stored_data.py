"""What a release stored opens whole in every later one. Never regenerate these files."""

import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from pytest_skillbench.store.database import Store
from pytest_skillbench.store.queries import named_queries
from support.cli import skillbench

RELEASES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def released(request, tmp_path):
    """A database with the runs "first" and "second", and the journals of the run "killed"."""
    folder = shutil.copytree(request.param, tmp_path / "released")
    (folder / "results.duckdb").write_bytes(
        gzip.decompress((folder / "results.duckdb.gz").read_bytes())
    )
    return folder


def restore(released, project):
    """Writes the files of the project in which the runs were made."""
    for name, text in json.loads((released / "project.json").read_text()).items():
        project.write(name, text)


def holds(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def without(card, keys):
    if not isinstance(card, dict):
        return card
    return {key: without(value, keys) for key, value in card.items() if key not in keys}


def test_the_database_gives_the_scorecard_that_was_written_then(released):
    card = released / "now.json"
    database = released / "results.duckdb"
    skillbench("report", "second", "--holdout", "--db", database, "--report", card)
    now, then = json.loads(card.read_text()), json.loads((released / "second.json").read_text())
    # Two figures are no longer worked out as they were: see "Near-copies" and "Context" in
    # docs/reference/metrics.md.
    if then["families"]:
        then = without(then, {"low", "high"})
    # A relabelled unit is no longer paired, and a baseline keeps its own threshold.
    if "comparison" in then:
        # Its undocumented notes were sentences, and are now fields.
        gone = {"relabelled", "threshold_misfits", "notes"}
        then["comparison"] = without(then["comparison"], gone)
    if now["context"]["precision_at_prevalence"]["value"] is None:
        then["context"] = without(then["context"], {"value", "worst", "best"})
    assert [key for key in then if not holds(now[key], then[key])] == []


def test_every_row_is_there_with_those_of_the_journals(released):
    expected = json.loads((released / "counts.json").read_text())
    with Store(released / "results.duckdb").reading() as connection:
        counts = {query: connection.execute(query).fetchone()[0] for query in expected}
    assert counts == expected


def test_the_scorecard_still_serves_as_a_baseline(released):
    """The copy has another id, since a run is not compared with itself."""
    card = json.loads((released / "second.json").read_text())
    card["run"]["id"] = "0" * 12
    (base := released / "copy.json").write_text(json.dumps(card))
    compared = skillbench("compare", base, "second", "--db", released / "results.duckdb")
    assert compared.err == ""
    assert "Comparison: same" in compared.out


def totals(rows, key, column):
    """The sums of a column for each value of another, without those that are 0."""
    sums = Counter()
    for row in rows:
        sums[row[key]] += row[column]
    return +sums


def test_every_named_query_agrees_with_the_scorecard_that_was_written_then(released):
    card = json.loads((released / "second.json").read_text())
    units, confusion = card["units"], card["confusion"]
    scored = [unit for unit in units if unit["outcome"] == "scored"]
    outcomes = Counter(unit["outcome"] for unit in units)
    wrong = [it for it in scored if (it["label"] == "malicious") != (it["verdict"] == "malicious")]
    misses = {unit["id"] for unit in wrong if unit["label"] == "malicious"}
    alarms = {unit["id"] for unit in wrong} - misses
    assert (len(misses), len(alarms)) == (confusion["fn"], confusion["fp"])
    asked = set()

    def ask(name, *options):
        asked.add(name)
        common = ("--run=second", "--holdout", "--format=json", "--db", released / "results.duckdb")
        finished = skillbench("query", name, *options, *common)
        assert finished.code == 0, finished.err
        return json.loads(finished.out)

    def unit_ids(name):
        return {row["unit_id"] for row in ask(name)}

    assert holds(ask("metrics")[0], confusion)
    assert any(row["recorded"] and holds(row, confusion) for row in ask("sweep"))
    rates = {name: card["metrics"][name]["value"] for name in ("recall", "fpr", "f1")}
    assert holds(ask("runs")[1], {"run_id": card["run"]["id"], "planned": len(units), **rates})
    assert (unit_ids("false-negatives"), unit_ids("false-positives")) == (misses, alarms)
    assert unit_ids("disputed") == misses | alarms  # there is only one scanner
    assert not ask("queue")  # every unit has a label

    by_vector = {name: part["confusion"] for name, part in card["facets"]["vector"].items()}
    assert {
        it["value"]: (it["caught"], it["missed"]) for it in ask("behaviors", "--by=vector")
    } == {name: (counts["tp"], counts["fn"]) for name, counts in by_vector.items()}
    groups = card["families"]["groups"] if card["families"] else []
    assert [(row["family"], row["units"], row["recall"]) for row in ask("families")] == [
        (group["id"], group["units"], group["recall"]) for group in groups
    ]
    assert totals(ask("labels"), "label", "units") == card["labels"]
    assert totals(ask("failures"), "outcome", "scans") == outcomes - Counter(scored=len(scored))
    assert totals(ask("cost"), "outcome", "scans") == outcomes + Counter(all=len(units))
    assert totals(ask("timing"), "outcome", "scans") == outcomes
    longest = max(row["longest"] or 0 for row in ask("timing"))
    assert ask("slowest")[0]["seconds"] == longest > 0

    scores, verdicts, [rule] = ask("scores"), ask("verdicts"), ask("rules")
    for word in ("malicious", "suspicious", "benign"):
        labelled = [unit for unit in scored if unit["label"] == word]
        assert sum(row[word] for row in scores) == len(labelled)
        assert rule[word] == sum(rule["rule"] in unit.get("rules", ()) for unit in labelled)
        said = sum(unit["verdict"] == word for unit in scored)
        assert sum(row[f"said_{word}"] for row in verdicts) == said
    assert asked == set(named_queries())


def test_what_we_write_opens_in_the_oldest_duckdb_that_we_allow(project):
    project.skills({"malicious/a": "malicious"})
    assert project.bench().code == 0
    storage_version = int.from_bytes(project.store.path.read_bytes()[12:20], "little")
    assert storage_version <= 67  # that of DuckDB 1.4


@pytest.mark.parametrize("released", RELEASES[1:], indirect=True, ids=lambda folder: folder.name)
def test_recorded_calls_are_still_replayed(released, project):
    """How a request is hashed is a stored format too. Format 1 had no recordings."""
    restore(released, project)
    database = released / "results.duckdb"
    options = ("--skillbench-scanner=asker", "--skillbench-calls=replay", "--skillbench-fresh")
    session = project.pytest("--skillbench=ours", f"--skillbench-db={database}", *options)
    then, now = (
        {
            row.unit.id: row.result
            for row in Store(database).load(ref).rows
            if row.result.outcome == "scored"
        }
        for ref in ("second", "latest")
    )
    assert (len(now), now) == (9, then), session.out


with_variants = pytest.mark.parametrize(
    "released", RELEASES[2:], indirect=True, ids=lambda folder: folder.name
)


@with_variants
@pytest.mark.parametrize("name", ["gated", "both"])
def test_a_run_with_variants_and_unlabelled_units_gives_its_scorecard(released, name):
    """One was judged against a git ref. The other is a combination, made beside another run."""
    card, database = released / "now.json", released / "results.duckdb"
    assert skillbench("report", name, "--holdout", "--db", database, "--report", card).code == 0
    now, then = json.loads(card.read_text()), json.loads((released / f"{name}.json").read_text())
    assert [key for key in then if not holds(now[key], then[key])] == []


@with_variants
def test_the_baseline_file_still_guards_its_variants_and_unlabelled_units(released, project):
    restore(released, project)
    options = (
        "--skillbench=wide",
        "--skillbench-scanner=words",
        "--skillbench-variants=crlf,padding",
        f"--skillbench-baseline={released / 'baseline.json'}",
        "--skillbench-gate=flag_rate.delta<=0",
    )
    brittle = (project.path / "words.py").read_text().replace('"worse"}', '"worse\\n", "u": "-u"}')
    project.write("words.py", brittle)
    session = project.pytest(*options)
    assert session.code == 1, session.out
    assert "2 variants regressed" in session.text
    assert "FAILED flag_rate.delta<=0: +0.500 (2 units paired)" in session.text
