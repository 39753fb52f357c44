"""--skillbench-stop-early, in real sessions."""

from collections import Counter

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Criteria
from pytest_skillbench.runs.criteria import load_judge
from support.querying import query

STOP_EARLY = ("--skillbench-stop-early", "--skillbench-report=card.json", "--junitxml=junit.xml")


def corpus(project, script, count=60):
    project.skills({f"malicious/m{n}": script for n in range(count)})
    project.skills({f"benign/b{n}": "benign" for n in range(5)})


@pytest.mark.parametrize(("script", "workers", "code"), [("malicious", 2, 0), ("error", 0, 1)])
def test_it_stops_once_the_gate_is_decided_and_exits_by_it(project, script, workers, code):
    corpus(project, f"sleep=0.05 {script}")
    session = project.bench(*STOP_EARLY, "--skillbench-min-recall=0.5", "-n", workers)
    assert session.code == code, session.out
    assert "stopped early" in session.text.lower()

    scanned, card = project.scanned(), project.json("card.json")
    assert 5 < len(scanned) < 60
    assert all(name.startswith("m") for name in scanned)
    assert card["run"]["status"] == "stopped_early"
    assert [gate["passed"] for gate in card["gates"]] == [code == 0]
    assert sum(card["outcomes"].values()) == card["planned"] == 65
    assert card["outcomes"]["not_scanned"] >= 65 - len(scanned)
    assert query(project.store.path, "runs")[0]["status"] == "stopped_early"
    endings = Counter(case["ending"] for case in project.junit().values())
    assert bool(endings["failure"] + endings["error"]) == bool(code)


def test_a_gate_that_cannot_be_decided_early_runs_to_the_end(project):
    corpus(project, "malicious", count=20)
    session = project.bench(*STOP_EARLY, "--skillbench-min-recall=0.1", "--skillbench-gate=f1>=0.1")
    assert session.code == 0, session.out
    assert len(project.scanned()) == 25
    assert project.json("card.json")["run"]["status"] == "complete"


AGAINST = (*STOP_EARLY, "--skillbench-baseline=main")


def measured_main(project):
    corpus(project, "malicious", count=40)
    project.skills({f"benign/b{n}": "benign" for n in range(40)})
    assert project.bench("--skillbench-name=main", "--skillbench-report=main.json").code == 0
    project.scanned()


def edit_scanner(project, old, new):
    project.write("scripted.py", (project.path / "scripted.py").read_text().replace(old, new))


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_harmless_edit_passes_on_a_part_and_never_becomes_a_baseline(project, workers):
    measured_main(project)
    main = project.store.find("main")
    edit_scanner(project, "HERE = ", "HERE  = ")
    gates = ("--skillbench-gate=recall.delta>=-0.4", "--skillbench-gate=fpr.delta<=0.4")
    session = project.bench(*AGAINST, *gates, "--skillbench-name=main", "-n", workers)
    assert session.code == 0, session.out
    assert len(project.scanned()) < 80

    head = project.store.load("latest")
    assert head.info.status == "stopped_early"
    assert (
        load_judge(Criteria(), project.store, project.path, head.info).assess(head).exit_code == 0
    )

    def baseline(ref):
        return load_judge(Criteria(baseline=str(ref)), project.store, project.path).baseline

    assert baseline("main").info.id == baseline("latest").info.id == main.id
    for ref in (head.info.id, project.path / "card.json"):
        with pytest.raises(SetupError, match="stopped early"):
            baseline(ref)


@pytest.mark.parametrize(
    "gates", [["--skillbench-gate=regressions<=0"], pytest.param([], marks=pytest.mark.slow)]
)
def test_a_broken_rule_fails_at_once(project, gates):
    measured_main(project)
    edit_scanner(project, '"verdict": answer', '"verdict": "benign"')
    session = project.bench(*AGAINST, *gates)
    assert session.code == 1, session.out
    assert "takes every unit to pass" in session.text
    assert len(project.scanned()) < (3 if gates else 30)


@pytest.mark.slow
def test_units_that_other_builds_disagreed_on_are_remembered(project):
    measured_main(project)
    edit_scanner(project, '"verdict": answer', '"verdict": "benign" if "m7" in name else answer')
    assert project.bench().code == 0
    run = project.store.load("latest")
    (digest,) = [row.unit.digest for row in run.rows if row.unit.id == "malicious/m7"]
    next_build = run.info.scanner.model_copy(update={"fingerprint": "new"})
    assert project.store.flipped_digests(next_build) == {digest}
    assert project.store.flipped_digests(run.info.scanner) == set()
