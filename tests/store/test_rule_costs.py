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


MAPPED = {
    "verdict": "[].severity",
    "verdicts": '{"info": "benign", "medium": "suspicious", "*": "malicious"}',
}


def stored(db, units, settings=MAPPED):
    run = make_run(make_row(name, label, said) for name, (label, said, _) in units.items())
    run = with_scanner(run, settings=settings)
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
    assert picked(query(db, "rules", "--positive=suspicious"), *COSTS)[0] == ("NET", 2, 0, False)

    assert picked(query(db, "false-positives"), "unit_id", "rule", "file", "line") == [
        ("b1", "NET", "run.sh", 2),
        ("b2", "EVAL", "run.sh", 3),
    ]
    table = skillbench("query", "false-positives", "--db", db).out
    assert table.split()[:5] == ["unit_id", "rule", "severity", "file", "line"]
    csv = skillbench("query", "false-positives", "--db", db, "--format=csv").out
    assert csv.startswith("unit_id,repeat,label,presumed,verdict,score,rules,")
    assert skillbench("query", "rules", "--db", db).err == ""


def test_severities_that_the_profile_does_not_map_give_an_estimate(tmp_path):
    db = stored(tmp_path / "db", BY_SEVERITY, settings={})
    assert picked(query(db, "rules"), *COSTS)[:2] == [("NET", 1, 0, True), ("EVAL", 0, 1, True)]
    assert "These are estimates" in skillbench("query", "rules", "--db", db).err


def test_one_verdict_that_does_not_come_out_again_makes_every_effect_unknown(tmp_path):
    db = stored(tmp_path / "db", BY_SEVERITY | {"b4": ("benign", "benign", "NET:HIGH")})
    assert picked(query(db, "rules"), *COSTS[1:]) == [(None, None, True)] * 3
    assert "1 of 5 stored verdicts did not" in skillbench("query", "rules", "--db", db).err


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


def store_scanners(db, label, said):
    """A run for each scanner, from its verdict on each unit. A rule fires wherever it objects."""
    for day, (scanner, words) in enumerate(said.items()):
        rows = [make_row(it, label, word) for it, word in words.items()]
        started = make_info().provenance.started_at + timedelta(days=day)
        info = with_scanner(make_run(rows, id=scanner, started_at=started), name=scanner).info
        findings = Finding(rule="noise", severity="low"), Finding(rule=scanner, severity="high")
        scans = {
            row.unit.id: Scan(result=row.result, findings=findings[: 1 + (word == "malicious")])
            for row, word in zip(rows, words.values(), strict=True)
        }
        Store(db).add(info, [row.unit for row in rows], scans)


SAID = {
    "x": {"most": "malicious", "all": "malicious", "few": "malicious"},
    "y": {"most": "malicious", "all": "malicious", "few": "benign"},
    "z": {"most": "benign", "all": "malicious", "few": "benign", "alone": "malicious"},
}


def test_disputed_labels_are_ranked_by_agreement_and_one_scanner_is_none(tmp_path):
    store_scanners(tmp_path / "db", "benign", SAID)
    columns = "unit_id", "scanners", "dissenting", "agreed"
    assert picked(query(tmp_path / "db", "disputed"), *columns) == [
        ("all", 3, 0, True),
        ("most", 2, 1, True),
        ("alone", 1, 0, False),
    ]
    assert "only one scanner" in skillbench("query", "disputed", "--db", tmp_path / "db").err


def test_the_queue_has_each_scanners_verdict_and_deciding_rule(tmp_path):
    store_scanners(tmp_path / "db", "unlabelled", SAID)
    queue = query(tmp_path / "db", "queue")
    assert picked(queue, "unit_id", "flagged_by", "scanners", "rules") == [
        ("all", 3, 3, ["x=x", "y=y", "z=z"]),
        ("most", 2, 3, ["x=x", "y=y"]),
        ("alone", 1, 1, ["z=z"]),
        ("few", 1, 3, ["x=x"]),
    ]
    assert queue[1]["verdicts"] == ["x=malicious", "y=malicious", "z=benign"]
    rules = picked(query(tmp_path / "db", "rules"), "rule", "unlabelled", "flag_rate")
    assert sorted(rules) == [("noise", 4, 0.5), ("z", 2, 0.5)]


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
