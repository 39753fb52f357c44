"""No sequence of passing runs lowers a baseline or shrinks it.

The machine makes its verdicts up. Sampling, merging, judging and writing are the real ones.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pytest_skillbench.analysis import judging, ratchet
from pytest_skillbench.analysis.comparison import Conclusion
from pytest_skillbench.analysis.comparison.corpus_changes import CorpusChanges
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import (
    Criteria,
    PlannedUnit,
    Row,
    Run,
    Scope,
    Status,
    id_marks,
)
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.unit import Corpus, CorpusInfo, Inline, Label, Unit
from pytest_skillbench.reports import saving
from pytest_skillbench.runs import joining, record
from pytest_skillbench.runs.criteria import load_judge
from pytest_skillbench.runs.joining import merged_record
from pytest_skillbench.runs.scope import sample_beside
from pytest_skillbench.store.database import Store
from support.runs import result_of

OTHER = {Label.MALICIOUS: Label.BENIGN, Label.BENIGN: Label.MALICIOUS}
ANY_UNIT = st.integers(0, 15)
SELECTIONS = st.sampled_from(["all", "all", "malicious", "even"])
LIMITS = st.sampled_from([None, None, 3])
GATES = st.sampled_from([(), (), ("coverage>=0.5",), ("regressions<=0",)])
WAYS = st.sampled_from(["whole", "whole", "sharded", "killed"])


class Skill(NamedTuple):
    label: Label
    verdict: Label
    edits: int = 0
    crashes: bool = False

    @property
    def right(self):
        return None if self.crashes else self.verdict is self.label


class Project(RuleBasedStateMachine):
    """``in_file`` and ``accepted`` are the truth about the runs that wrote the baseline."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.file = self.root / "baseline.json"
        self.skills = {
            f"u{n}": Skill(label, OTHER[label] if n % 5 == 4 else label)
            for n, label in enumerate([Label.MALICIOUS] * 5 + [Label.BENIGN] * 5)
        }
        self.added, self.build, self.runs = len(self.skills), 0, []

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(deterministic=st.sampled_from([True, True, False]), limit=LIMITS)
    def start(self, deterministic, limit):
        self.deterministic, self.in_file = deterministic, {}
        self.run("all", limit, (), "whole", accept=True)

    def change(self, index, how):
        unit_id = sorted(self.skills)[index % len(self.skills)]
        self.skills[unit_id] = how(self.skills[unit_id])

    @rule(index=ANY_UNIT)
    def edit_the_scanner(self, index):
        self.build += 1
        self.change(index, lambda it: it._replace(verdict=OTHER[it.verdict]))

    @rule(index=ANY_UNIT)
    def crash_or_recover(self, index):
        self.change(index, lambda it: it._replace(crashes=not it.crashes))

    @rule(index=ANY_UNIT, flips=st.booleans(), relabel=st.booleans())
    def edit_a_unit(self, index, flips, relabel):
        self.build += flips
        self.change(
            index,
            lambda it: it._replace(
                label=OTHER[it.label] if relabel else it.label,
                edits=it.edits + (not relabel),
                verdict=OTHER[it.verdict] if flips else it.verdict,
            ),
        )

    @rule(label=st.sampled_from(list(OTHER)), verdict=st.sampled_from(list(OTHER)))
    def add_a_unit(self, label, verdict):
        self.skills[f"u{self.added}"] = Skill(label, verdict)
        self.added += 1

    @precondition(lambda self: len(self.skills) > 8)
    @rule(index=ANY_UNIT)
    def remove_a_unit(self, index):
        del self.skills[sorted(self.skills)[index % len(self.skills)]]

    @rule(selection=SELECTIONS, limit=LIMITS, gates=GATES, way=WAYS)
    def scan(self, selection, limit, gates, way):
        self.run(selection, limit, gates, way, accept=False)

    @rule(gates=GATES)
    def scan_everything(self, gates):
        self.run("all", None, gates, "whole", accept=False)

    @rule(selection=SELECTIONS, limit=LIMITS, gates=GATES, way=WAYS)
    def accept(self, selection, limit, gates, way):
        self.run(selection, limit, gates, way, accept=True)

    @rule(index=ANY_UNIT, accept=st.booleans())
    def report_an_earlier_run(self, index, accept):
        run, truth = self.runs[index % len(self.runs)]
        criteria = Criteria(baseline=str(self.file), update_baseline=accept)
        try:
            judge = load_judge(criteria, Store(self.root / "db"), self.root, run.info)
            judge.check([row.unit for row in run.rows])
        except SetupError:
            return
        self.judge(judge, run, truth)

    def run(self, selection, limit, gates, way, *, accept):
        criteria = Criteria(gates=gates, baseline=str(self.file), update_baseline=accept)
        judge = load_judge(criteria, Store(self.root / "db"), self.root)
        corpus = Corpus(
            CorpusInfo(name="corpus", location="corpus", format="table"),
            tuple(
                Unit(unit_id, it.label, Inline({}), {"kind": ("skill",)}, "table")
                for unit_id, it in sorted(self.skills.items())
            ),
        )
        selected = [unit for unit in corpus.units if is_selected(selection, unit.id, unit.label)]
        drawn = sample_beside(judge.baseline, selected, limit, 0) if limit else selected
        rows = [self.row(unit) for unit in drawn]
        scope = Scope(
            corpus_units=len(corpus.units),
            limit=limit or None,
            undrawn=id_marks({it.id for it in selected} - {it.id for it in drawn}),
        )
        try:
            judge.check([row.unit for row in rows], own_too=True)
        except SetupError:
            return
        truth = Truth(dict(self.skills), {it.id for it in drawn}, selection, limit)
        run = getattr(self, way)(judge, corpus, rows, scope, truth)
        self.runs.append((run, truth))
        self.judge(judge, run, truth)

    def row(self, unit):
        skill = self.skills[unit.id]
        planned = PlannedUnit(unit.id, unit.label, unit.facets, f"{unit.id}-{skill.edits}")
        return Row(planned, result_of("error" if skill.crashes else skill.verdict))

    def whole(self, judge, corpus, rows, scope, truth, status=Status.COMPLETE):
        scanner = ScannerInfo(
            name="mine",
            adapter="command",
            fingerprint=str(self.build),
            reusable=True,
            deterministic=self.deterministic,
        )
        info = record.new_run(corpus, [row.unit for row in rows], scanner, scope, status=status)
        return Run(info.changed(criteria=judge.criteria), tuple(rows))

    def sharded(self, judge, corpus, rows, scope, truth):
        digest, shards = record.corpus_digest(row.unit for row in rows), []
        for n in (1, 2):
            part = scope.model_copy(update={"shard": (n, 2), "selection_digest": digest})
            shards.append(self.whole(judge, corpus, rows[n - 1 :: 2], part, truth))
            self.must_not_write(judge, shards[-1])
        return Run(merged_record(shards), tuple(rows))

    def killed(self, judge, corpus, rows, scope, truth):
        cut = [*rows[:-1], *(replace(row, result=result_of("not_scanned")) for row in rows[-1:])]
        killed = self.whole(judge, corpus, cut, scope, truth, Status.INTERRUPTED)
        assert self.must_not_write(judge, killed).exit_code != 0
        resumed = self.whole(judge, corpus, rows, scope, truth)
        return replace(resumed, info=joining.reopened(killed.info, resumed.info))

    def save(self, judge, run):
        """Names the baseline as a report too. Says whether the file has changed."""
        before, assessment = self.file.exists() and self.file.read_text(), judge.assess(run)
        saving.save(
            [assessment],
            [self.file],
            baselines=judge.baseline_files,
            accept_into=judge.file_to_update,
        )
        return assessment, self.file.read_text() != before

    def must_not_write(self, judge, run):
        assessment, written = self.save(judge, run)
        assert not written
        return assessment

    def judge(self, judge, run, truth):
        assessment, written = self.save(judge, run)
        scanned = {unit_id: truth.corpus[unit_id] for unit_id in truth.scanned}
        if written:
            still_there = self.in_file.keys() & truth.corpus.keys()
            assert still_there <= scanned.keys(), "The baseline shrank."
            lost = [it for it in still_there if self.in_file[it].right and scanned[it].crashes]
            assert not lost, "A crash left a unit unguarded."
        if judge.file_to_update:
            if written:
                self.accepted, self.known = scanned, set(truth.corpus)
        else:
            if assessment.exit_code == 0 and self.deterministic:
                self.check_is_no_worse(truth, scanned)
            if written:
                assert assessment.exit_code == 0, "A run that failed became the baseline."
                assert self.accepted.keys() <= scanned.keys(), "The baseline shrank."
                assert_as_many_right(self.accepted, scanned)
        if written:
            self.in_file = scanned

    def check_is_no_worse(self, truth, scanned):
        for unit_id, then in self.in_file.items():
            if (now := truth.corpus.get(unit_id)) is None:
                was_selected = truth.selection != "even" and is_selected(
                    truth.selection, unit_id, then.label
                )
                assert not (then.right and was_selected), "A unit that was right is gone."
                continue
            assert now.label is then.label, "A label has changed."
            if unit_id in scanned and now.edits != then.edits:
                assert now.right or then.right is False, "An edit hides a loss."
            if unit_id in scanned and then.crashes:
                assert now.right is not False, "A crash left a unit unguarded."
        new = [
            unit_id
            for unit_id, it in truth.corpus.items()
            if unit_id not in self.known | self.in_file.keys()
            and is_selected(truth.selection, unit_id, it.label)
        ]
        judged = new if len(new) <= (truth.limit or len(new)) else set(new) & truth.scanned
        assert all(truth.corpus[it].right for it in judged), "A new unit is wrong."
        assert_as_many_right(self.in_file, scanned)
        if self.accepted.keys() <= scanned.keys():
            assert_as_many_right(self.accepted, scanned)


class Truth(NamedTuple):
    corpus: dict
    scanned: set
    selection: str
    limit: int | None


def is_selected(selection, unit_id, label):
    return selection in ("all", label) or (selection == "even" and int(unit_id[1:]) % 2 == 0)


def assert_as_many_right(then, now):
    for label in OTHER:
        shared = [it for it in then if it in now and then[it].label is label]
        before, after = (sum(bool(each[it].right) for it in shared) for each in (then, now))
        assert after >= before, "The scanner is worse."


def explore(examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=14,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Project, settings=chosen)


@pytest.fixture(autouse=True)
def no_git(monkeypatch):
    """Asking git would take most of each step's time."""
    monkeypatch.setattr(record, "git_commit", lambda folder: None)


def test_no_passing_run_is_worse_than_the_last_accepted_one():
    explore(40)


@pytest.mark.slow
def test_nor_in_a_longer_search():
    explore(400)


def overlooking(field):
    unaccepted = CorpusChanges.unaccepted
    return (
        CorpusChanges,
        "unaccepted",
        lambda *args, **more: unaccepted(*args, **more).model_copy(update={field: ()}),
    )


def calling_it_same(base, run, compare=ratchet.compare):
    return compare(base, run).model_copy(update={"conclusion": Conclusion.SAME})


def only_unfit(run, base):
    return ratchet._unfit(run) or ratchet.why_too_narrow(
        run.info, [it.unit.id for it in run.rows], base
    )


FAULTS = {
    "The baseline shrank": [
        (ratchet, "why_too_narrow", lambda info, *_: info.scope.shard and "is a shard"),
        (ratchet, "_narrower", lambda *_: None),
    ],
    "The scanner is worse": [(ratchet, "compare", calling_it_same)],
    "A crash left a unit unguarded": [
        (judging, "why_not_accepted", only_unfit),
        (saving, "why_not_accepted", only_unfit),
    ],
    "A label has changed": [overlooking("relabelled")],
    "A new unit is wrong": [overlooking("new")],
    "An edit hides a loss|The scanner is worse": [overlooking("edited")],
    "A unit that was right is gone": [overlooking("gone")],
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_the_machine_finds_each_fault_once_its_guard_is_taken_out(fault, monkeypatch):
    for patch in FAULTS[fault]:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=fault):
        explore(1000)
