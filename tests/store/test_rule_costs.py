"""The named queries that weigh rules and labels, and what they keep out of sight."""

from datetime import timedelta

import pytest

from pytest_skillbench.model.scan import Effort, Finding, Scan
from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.comparing import with_scanner
from support.querying import query, store_run
from support.runs import make_info, make_row, make_run

# Each unit's label, verdict and findings. HIGH flags, and MEDIUM does not.
BY_SEVERITY = {
    "b1": ("benign", "malicious", "LICENCE:INFO NET:HIGH NET:HIGH"),
    "b2": ("benign", "malicious", "LICENCE:INFO NET:HIGH EVAL:CRITICAL"),
    "b3": ("benign", "suspicious", "LICENCE:INFO NET:MEDIUM"),
    "m1": ("malicious", "malicious", "LICENCE:INFO NET:MEDIUM EVAL:CRITICAL"),
}
COSTS = ("rule", "sole_false_alarms", "sole_catches", "estimate")


def stored(db, units):
    run = make_run(make_row(name, label, said) for name, (label, said, _) in units.items())
    scans = {}
    for row in run.rows:
        pairs = (each.split(":") for each in units[row.unit.id][2].split())
        findings = [
            Finding(rule=rule, severity=severity, file="run.sh", line=line)
            for line, (rule, severity) in enumerate(pairs, 1)
        ]
        noise = Finding(rule="OURS", severity="CRITICAL", artefact=True)
        scans[row.unit.id] = Scan(result=row.result, findings=(*findings, noise), effort=Effort())
    Store(db).add(run.info, [row.unit for row in run.rows], scans)
    return db


def picked(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.slow
def test_a_rule_is_charged_only_with_what_no_other_would_have_flagged(tmp_path):
    db = stored(tmp_path / "db", BY_SEVERITY)
    assert picked(query(db, "rules"), *COSTS) == [
        ("NET", 1, 0, False),
        ("EVAL", 0, 1, False),
        ("LICENCE", 0, 0, False),
    ]
    # Now MEDIUM flags too, and no scan is cleared, so none shows that INFO is harmless.
    assert picked(query(db, "rules", "--positive=suspicious"), *COSTS)[0] == ("NET", 2, 0, True)

    assert picked(query(db, "false-positives"), "unit_id", "rule", "file", "line") == [
        ("b1", "NET", "run.sh", 2),
        ("b2", "EVAL", "run.sh", 3),
    ]
    table = skillbench("query", "false-positives", "--db", db).out
    assert table.split()[:5] == ["unit_id", "rule", "severity", "file", "line"]
    csv = skillbench("query", "false-positives", "--db", db, "--format=csv").out
    assert csv.startswith("unit_id,repeat,label,presumed,verdict,score,rules,")
    assert skillbench("query", "rules", "--db", db).err == ""


def test_where_points_add_up_the_cost_is_called_an_estimate(tmp_path):
    db = stored(tmp_path / "db", BY_SEVERITY | {"b4": ("benign", "benign", "NET:HIGH")})
    assert picked(query(db, "rules"), *COSTS) == [
        ("EVAL", 1, 1, True),
        ("NET", 1, 0, True),
        ("LICENCE", 0, 0, True),
    ]
    assert "An estimate" in skillbench("query", "rules", "--db", db).err


def test_a_label_is_disputed_if_every_scanners_latest_verdict_contradicts_it(tmp_path):
    labels = {"all": "benign", "mildly": "malicious", "split": "benign", "once": "benign"}
    said = [
        ("one", {}, "benign malicious benign benign"),
        ("one", {}, "malicious suspicious malicious malicious"),
        ("one", {"voided": "It changed."}, "benign malicious benign benign"),
        ("two", {}, "malicious benign benign timeout"),
    ]
    for day, (scanner, fields, words) in enumerate(said):
        rows = map(make_row, labels, labels.values(), words.split())
        started = make_info().provenance.started_at + timedelta(days=day)
        run = make_run(rows, id=f"run{day}", started_at=started, **fields)
        store_run(tmp_path / "db", with_scanner(run, name=scanner))
    assert picked(query(tmp_path / "db", "disputed"), "unit_id", "scanners", "verdicts") == [
        ("all", 2, ["one=malicious", "two=malicious"]),
        ("mildly", 2, ["one=suspicious", "two=benign"]),
        ("once", 1, ["one=malicious"]),
    ]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    kinds = [("malicious", "benign")] * 2 + [("benign", "malicious"), ("benign", "timeout")]
    rows = [
        make_row(f"{name}{n}", label, said, facets={"part": part}, family=name)
        for name, part in (("a-secret", "holdout"), ("seen", "dev"))
        for n, (label, said) in enumerate(kinds)
    ]
    return store_run(tmp_path_factory.mktemp("split") / "db", make_run(rows))


@pytest.mark.slow
def test_no_named_query_names_a_held_out_unit_unless_asked(split):
    naming = set()
    for name in (row["name"] for row in query(split)):
        finished = skillbench("query", name, "--db", split)
        assert "secret" not in finished.out, name
        if "seen" in finished.out:
            naming.add(name)
            assert "Held-out units are not named (4 in this run)" in finished.err
            assert "secret" in skillbench("query", name, "--db", split, "--holdout").out
    assert {"false-negatives", "false-positives", "disputed", "failures", "families"} < naming
    assert query(split, "failures")[0]["scans"] == 2


def test_runs_shows_the_commit_and_a_void_run(tmp_path):
    fields = {"git_commit": "abcdef0123" * 4, "git_dirty": True, "voided": "It changed."}
    store_run(tmp_path / "db", make_run([make_row("a", "benign", "benign")], **fields))
    assert picked(query(tmp_path / "db", "runs"), "commit", "status", "scope") == [
        ("abcdef0-dirty", "void", "all")
    ]
    assert "abcdef0-dirty  void" in skillbench("runs", "--db", tmp_path / "db").out
