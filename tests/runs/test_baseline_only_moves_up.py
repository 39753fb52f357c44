"""No sequence of passing runs lowers a baseline or shrinks it.

The machine makes its verdicts up. Sampling, combining, stopping early, merging, judging and writing
are the real ones.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from importlib import metadata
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

from pytest_skillbench.analysis import comparison, gate_figures, judging, ratchet
from pytest_skillbench.analysis.comparison import Conclusion
from pytest_skillbench.analysis.comparison.corpus_changes import CorpusChanges
from pytest_skillbench.analysis.paired_baseline import PairedBaseline
from pytest_skillbench.analysis.sequential import EarlyStop
from pytest_skillbench.model.combination import Combination, Member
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
from pytest_skillbench.model.unit import UNLABELLED, Corpus, CorpusInfo, Inline, Label, Unit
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
VERDICTS = st.sampled_from(list(OTHER))
BOTH_VARIANTS = ("crlf", "padding")
LENIENT_GATES = [("recall.delta>=-0.5", "fpr.delta<=0.5"), ("regressions<=3",)]
NO_LOUDER = ("flag_rate.delta<=0", "coverage>=0.5")


class Skill(NamedTuple):
    label: Label
    verdict: Label
    edits: int = 0
    crashes: bool = False
    quirks: tuple = ()
    """Pairs of a variant's name and "flips", "crashes" or "does not apply". The last one holds."""

    @property
    def right(self):
        return None if self.crashes else self.verdict is self.label

    @property
    def flagged(self):
        return None if self.crashes else self.verdict is Label.MALICIOUS

    @property
    def result(self):
        return result_of("error" if self.crashes else self.verdict)

    def forms(self, unit_id, variants):
        """Its variants that apply, by id."""
        quirks = dict(self.quirks)
        return {
            f"{unit_id}~{name}": self._replace(
                verdict=OTHER[self.verdict] if quirks.get(name) == "flips" else self.verdict,
                crashes=self.crashes or quirks.get(name) == "crashes",
            )
            for name in variants
            if self.label is not UNLABELLED and quirks.get(name) != "does not apply"
        }


class Truth(NamedTuple):
    skills: dict
    drawn: set
    selection: str = "all"
    limit: int | None = None
    variants: tuple = ()

    @property
    def corpus(self):
        return {key: it for key, it in self.skills.items() if it.label is not UNLABELLED}

    @property
    def scanned(self):
        return {key: it for key, it in self.corpus.items() if key in self.drawn}

    @property
    def uploads(self):
        return {key: self.skills[key] for key in self.drawn - self.corpus.keys()}

    @property
    def forms(self):
        each = (it.forms(key, self.variants) for key, it in self.scanned.items())
        return {key: form for forms in each for key, form in forms.items()}


class Project(RuleBasedStateMachine):
    """``in_file`` and ``accepted`` are the truth about the runs that wrote the baseline."""

    variants = ()

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.file = self.root / "mine.json"
        self.skills = {
            f"u{n}": Skill(label, OTHER[label] if n % 5 == 4 else label)
            for n, label in enumerate([Label.MALICIOUS] * 5 + [Label.BENIGN] * 5)
        }
        self.added, self.build, self.runs = len(self.skills), 0, []

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(deterministic=st.sampled_from([True, True, False]), limit=LIMITS)
    def start(self, deterministic, limit):
        self.deterministic, self.in_file = deterministic, Truth({}, set())
        self.run("all", limit, (), "whole", accept=True)

    def unit_at(self, index):
        return sorted(self.skills)[index % len(self.skills)]

    def change(self, index, how):
        unit_id = self.unit_at(index)
        self.skills[unit_id] = how(self.skills[unit_id])

    @rule(index=ANY_UNIT)
    def edit_the_scanner(self, index):
        self.build += 1
        self.change(index, lambda it: it._replace(verdict=OTHER[it.verdict]))

    @rule(index=ANY_UNIT)
    def crash_or_recover(self, index):
        self.change(index, lambda it: it._replace(crashes=not it.crashes))

    @rule(index=ANY_UNIT, crashes=st.booleans(), accept=st.booleans())
    def break_the_scanner_and_scan(self, index, crashes, accept):
        """The commonest way to a wrong pass, which single steps would seldom take."""
        (self.crash_or_recover if crashes else self.edit_the_scanner)(index)
        self.run("all", None, ("coverage>=0.5",), "whole", accept=crashes and accept)

    @rule(index=ANY_UNIT, flips=st.booleans(), relabel=st.booleans())
    def edit_a_unit(self, index, flips, relabel):
        self.build += flips
        self.change(
            index,
            lambda it: it._replace(
                label=OTHER.get(it.label, it.label) if relabel else it.label,
                edits=it.edits + (not relabel),
                verdict=OTHER[it.verdict] if flips else it.verdict,
            ),
        )

    @rule(label=VERDICTS, verdict=VERDICTS)
    def add_a_unit(self, label, verdict):
        self.skills[f"u{self.added}"] = Skill(label, verdict)
        self.added += 1

    @precondition(lambda self: len(self.skills) > 8)
    @rule(index=ANY_UNIT)
    def remove_a_unit(self, index):
        del self.skills[self.unit_at(index)]

    @rule(index=ANY_UNIT, adds=st.booleans())
    def add_a_miss_or_remove_a_unit_and_scan(self, index, adds):
        if adds or len(self.skills) <= 8:
            self.add_a_unit(Label.MALICIOUS, Label.BENIGN)
        else:
            self.remove_a_unit(index)
        self.scan_everything(())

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
            judge.check([row.unit for row in run.original_rows])
        except SetupError:
            return
        self.judge(judge, run, truth)

    def run(self, selection, limit, gates, way, *, accept):
        criteria = Criteria(gates=gates, baseline=str(self.file), update_baseline=accept)
        judge = load_judge(criteria, Store(self.root / "db"), self.root)
        corpus, scope, truth = self.plan(judge.baseline, selection, limit)
        rows = self.rows(truth)
        try:
            judge.check([row.unit for row in rows if not row.unit.variant], own_too=True)
        except SetupError:
            return
        run = getattr(self, way)(judge, corpus, rows, scope, truth)
        self.runs.append((run, truth))
        self.judge(judge, run, truth)

    def plan(self, base, selection="all", limit=None):
        corpus = Corpus(
            CorpusInfo(name="corpus", location="corpus", format="table"),
            tuple(
                Unit(unit_id, it.label, Inline({}), {"kind": ("skill",)}, "table")
                for unit_id, it in sorted(self.skills.items())
            ),
        )
        selected = [unit for unit in corpus.units if is_selected(selection, unit.id, unit.label)]
        drawn = {it.id for it in (sample_beside(base, selected, limit, 0) if limit else selected)}
        scope = Scope(
            corpus_units=len(corpus.labelled_units),
            limit=limit or None,
            undrawn=id_marks({it.id for it in selected} - drawn),
        )
        return corpus, scope, Truth(self.as_scanned(), drawn, selection, limit, self.variants)

    def as_scanned(self):
        return dict(self.skills)

    def rows(self, truth):
        rows = []
        for unit_id, skill in sorted((truth.scanned | truth.uploads | truth.forms).items()):
            original, _, name = unit_id.partition("~")
            link = {"variant": name, "original": original} if name else {}
            digest = f"{unit_id}-{skill.edits}"
            unit = PlannedUnit(unit_id, skill.label, {"kind": ("skill",)}, digest, **link)
            rows.append(Row(unit, skill.result))
        return rows

    def whole(self, judge, corpus, rows, scope, truth, status=Status.COMPLETE):
        scanner = ScannerInfo(
            name="mine",
            adapter="command",
            fingerprint=str(self.build),
            reusable=True,
            deterministic=self.deterministic,
        )
        units = [row.unit for row in rows]
        info = record.new_run(corpus, units, scanner, scope, status=status, variants=truth.variants)
        return Run(info.changed(criteria=judge.criteria), ()).with_rows(rows)

    def shards(self, judge, corpus, rows, scope, truth):
        digest, originals = record.corpus_digest(row.unit for row in rows), sorted(truth.drawn)
        for n in (1, 2):
            part = scope.model_copy(update={"shard": (n, 2), "selection_digest": digest})
            own = [it for it in rows if (it.unit.original or it.unit.id) in originals[n - 1 :: 2]]
            yield self.whole(judge, corpus, own, part, truth)

    def sharded(self, judge, corpus, rows, scope, truth):
        shards = [*self.shards(judge, corpus, rows, scope, truth)]
        for shard in shards:
            self.must_not_write(judge, shard)
        return merged(shards)

    def killed(self, judge, corpus, rows, scope, truth):
        cut = [*rows[:-1], *(replace(row, result=result_of("not_scanned")) for row in rows[-1:])]
        killed = self.whole(judge, corpus, cut, scope, truth, Status.INTERRUPTED)
        assert self.must_not_write(judge, killed).exit_code != 0
        resumed = self.whole(judge, corpus, rows, scope, truth)
        return replace(resumed, info=joining.reopened(killed.info, resumed.info))

    def save(self, judge, run):
        """Names the baseline as a report too. Says whether the file has changed."""
        before, assessment = self.file.exists() and self.file.read_text(), judge.assess(run)
        saving.save_runs(
            [assessment],
            [self.root / "{scanner}.json"],
            baselines=judge.baseline_files,
            accept_into=[judge.file_to_update],
        )
        return assessment, self.file.read_text() != before

    def must_not_write(self, judge, run):
        assessment, written = self.save(judge, run)
        assert not written, "A part of a run became the baseline."
        return assessment

    def judge(self, judge, run, truth):
        assessment, written = self.save(judge, run)
        scanned, gates = truth.scanned, judge.criteria.gates
        if written:
            self.check_keeps_every_unit(truth)
        if judge.file_to_update:
            if written:
                self.accepted, self.known = scanned, truth.skills.keys() - truth.uploads.keys()
        else:
            is_against_the_file = judge.baseline.scorecard and gates not in LENIENT_GATES
            passed = is_against_the_file and assessment.exit_code == 0
            if (passed or written) and self.deterministic:
                self.check_is_no_worse(truth)
                assert_no_more_brittle(self.in_file, truth)
            if passed and gates == NO_LOUDER:
                assert sum(rises(self.in_file, truth)) <= 0, "The flag rate rose."
            if written:
                assert assessment.exit_code == 0, "A run that failed became the baseline."
                assert self.accepted.keys() <= scanned.keys(), "The baseline shrank."
                assert self.in_file.forms.keys() <= truth.forms.keys(), "A variant was dropped."
                assert_as_many_right(self.accepted, scanned)
                assert_as_many_right(self.in_file.forms, truth.forms)
                assert 1 not in rises(self.in_file, truth), "The baseline became louder."
        if written:
            self.in_file = truth
        return assessment

    def check_keeps_every_unit(self, truth):
        """Not even a person can accept less."""
        then = self.in_file
        assert then.drawn & truth.skills.keys() <= truth.drawn, "The baseline shrank."
        assert set(then.variants) <= set(truth.variants), "A variant was dropped."
        before, now = (it.scanned | it.forms for it in (then, truth))
        lost = [it for it in before.keys() & now.keys() if before[it].right and now[it].crashes]
        assert not lost, "A crash left a unit unguarded."

    def check_is_no_worse(self, truth):
        corpus, scanned, in_file = truth.corpus, truth.scanned, self.in_file.scanned
        for unit_id, then in in_file.items():
            if (now := corpus.get(unit_id)) is None:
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
            for unit_id, it in corpus.items()
            if unit_id not in self.known | in_file.keys()
            and is_selected(truth.selection, unit_id, it.label)
            and (unit_id in scanned or unit_id not in self.in_file.uploads)
        ]
        judged = new if len(new) <= (truth.limit or len(new)) else set(new) & truth.drawn
        assert all(corpus[it].right for it in judged), "A new unit is wrong."
        assert_as_many_right(in_file, scanned)
        if self.accepted.keys() <= scanned.keys():
            assert_as_many_right(self.accepted, scanned)


class WithVariants(Project):
    variants = BOTH_VARIANTS

    @rule(
        index=ANY_UNIT,
        name=st.sampled_from(BOTH_VARIANTS),
        quirk=st.sampled_from(["flips", "flips", "crashes", "does not apply", None]),
        edited=st.booleans(),
    )
    def change_a_variant_and_scan(self, index, name, quirk, edited):
        self.build += 1
        self.change(
            index,
            lambda it: it._replace(quirks=(*it.quirks, (name, quirk)), edits=it.edits + edited),
        )
        self.scan_everything(())

    @rule(names=st.sampled_from([(), ("crlf",), ("crlf", "bom"), BOTH_VARIANTS]))
    def ask_for_other_variants(self, names):
        self.variants = names


class WithUploads(Project):
    def __init__(self):
        super().__init__()
        for verdict in (Label.MALICIOUS, Label.BENIGN, Label.BENIGN, Label.BENIGN):
            self.add_a_unit(UNLABELLED, verdict)

    @rule(verdict=VERDICTS)
    def upload(self, verdict):
        self.add_a_unit(UNLABELLED, verdict)

    @rule(index=ANY_UNIT, label=VERDICTS)
    def label_an_upload(self, index, label):
        self.change(index, lambda it: it._replace(label=label) if it.label is UNLABELLED else it)

    @rule(index=ANY_UNIT, keeps_its_id=st.booleans())
    def move_among_the_uploads(self, index, keeps_its_id):
        self.change(index, lambda it: it._replace(label=UNLABELLED))
        if not keeps_its_id:
            self.skills[f"u{self.added}"] = self.skills.pop(self.unit_at(index))
            self.added += 1

    @rule(index=ANY_UNIT, gates=st.sampled_from([(), NO_LOUDER]), limit=LIMITS, way=WAYS)
    def flip_an_upload_and_scan(self, index, gates, limit, way):
        uploads = [
            n for n, key in enumerate(sorted(self.skills)) if self.skills[key].label not in OTHER
        ]
        if uploads:
            self.edit_the_scanner(uploads[index % len(uploads)])
        self.run("all", limit, gates, way, accept=False)


class StoppingEarly(Project):
    @rule(gates=st.sampled_from([(), ("regressions<=0",), *LENIENT_GATES * 2]), limit=LIMITS)
    def stop_early(self, gates, limit):
        self.run("all", limit, gates, "early", accept=False)

    @rule(label=VERDICTS, verdict=VERDICTS, gates=st.sampled_from(LENIENT_GATES))
    def add_a_unit_and_stop_early(self, label, verdict, gates):
        self.add_a_unit(label, verdict)
        self.stop_early(gates, None)

    def early(self, judge, corpus, rows, scope, truth):
        whole = self.whole(judge, corpus, rows, scope, truth)
        results, units = {it.unit.id: it.result for it in rows}, [it.unit for it in rows]
        paired = PairedBaseline(judge.baseline, whole.info, units)
        stop = EarlyStop(judge.gates, units, judge.policy, self.build, paired)
        for unit_id in stop.order:
            if stop.add(unit_id, results.pop(unit_id)):
                break
        if not results:
            return whole
        skipped = result_of("not_scanned")
        cut = (replace(it, result=skipped) if it.unit.id in results else it for it in rows)
        stopped = whole.with_rows(cut).with_info(
            status=Status.STOPPED_EARLY, early_decisions=stop.decisions
        )
        code = self.must_not_write(judge, stopped).exit_code
        assert code == judge.assess(whole).exit_code, "Stopping early changed the result."
        return stopped


class Combined(Project):
    """The scanner is a combination of the one that the other rules edit, and of a second."""

    def __init__(self):
        super().__init__()
        self.kind, self.members, self.second = "any", ("first", "second"), {}

    @rule(
        kind=st.sampled_from(["all", "any"]),
        members=st.sampled_from([("first",), ("first", "second"), ("second", "first")]),
    )
    def change_the_members(self, kind, members):
        self.kind, self.members, self.build = kind, members, self.build + 1

    @rule(index=ANY_UNIT, verdict=VERDICTS, crashes=st.booleans())
    def edit_the_second_member_and_scan(self, index, verdict, crashes):
        self.build += 1
        self.second[self.unit_at(index)] = {"verdict": verdict, "crashes": crashes}
        self.scan_everything(())

    def votes(self, unit_id):
        first = self.skills[unit_id]
        return {"first": first, "second": first._replace(**self.second.get(unit_id, {}))}

    def as_scanned(self):
        """The first member to crash or to settle it speaks for all, or else the last."""
        settles, found = Label.BENIGN if self.kind == "all" else Label.MALICIOUS, {}
        for unit_id in self.skills:
            votes = [self.votes(unit_id)[name] for name in self.members]
            found[unit_id] = next(
                (v for v in votes if v.crashes or v.verdict is settles), votes[-1]
            )
        return found

    def rows(self, truth):
        combination = Combination(self.kind, tuple(map(Member, self.members)))

        def combined(row):
            votes = self.votes(row.unit.id)
            return replace(row, result=combination.decide(lambda name: votes[name].result))

        return [row if row.unit.variant else combined(row) for row in super().rows(truth)]


class BesideARival(Project):
    @rule(alone=st.booleans(), gates=GATES)
    def run_a_flawless_rival(self, alone, gates):
        """Its own baseline is ``{scanner}.json`` too, and ours is named as a report."""
        judge = load_judge(Criteria(gates=gates), Store(self.root / "db"), self.root)
        corpus, scope, truth = self.plan(None)
        right = {
            key: Skill(it.label, it.label if it.label in OTHER else Label.BENIGN, it.edits)
            for key, it in truth.skills.items()
        }
        rows = Project.rows(self, truth._replace(skills=right))
        run = self.whole(judge, corpus, rows, scope, truth)
        rival = run.with_info(scanner=run.info.scanner.model_copy(update={"name": "rival"}))
        ours = [] if alone else [run.with_info(status=Status.INTERRUPTED)]
        each, before = self.root / "{scanner}.json", self.file.read_text()
        assessments = [judge.assess(it) for it in (rival, *ours)]
        saving.save_runs(
            assessments, [each, self.file], baselines=[each], accept_into=[None] * len(assessments)
        )
        assert self.file.read_text() == before, "Another run took the baseline's place."
        assert (
            json.loads((self.root / "rival.json").read_text())["run"]["scanner"]["name"] == "rival"
        )


class WithGit(Project):
    """The run is judged against a commit, and the baseline file is still named as a report."""

    def __init__(self):
        super().__init__()
        self.committed = dict(self.skills)

    @rule(index=ANY_UNIT, crashes=st.booleans())
    def commit(self, index, crashes):
        """The commit may crash on a unit, and the working tree not."""
        self.committed, unit_id = self.as_scanned(), self.unit_at(index)
        self.committed[unit_id] = self.committed[unit_id]._replace(crashes=crashes)

    @rule(selection=SELECTIONS, gates=GATES, in_shards=st.booleans())
    def scan_against_the_commit(self, selection, gates, in_shards):
        judge = load_judge(Criteria(gates=gates), Store(self.root / "db"), self.root)
        corpus, scope, truth = self.plan(None, selection)
        then = truth._replace(skills={key: self.at_the_commit(key, truth) for key in truth.skills})
        make = self.shards if in_shards else lambda *plan: [self.whole(*plan)]
        bases = [
            it.with_info(base_ref="git:main", criteria=Criteria())
            for it in make(judge, corpus, Project.rows(self, then), scope, then)
        ]
        heads = [*make(judge, corpus, self.rows(truth), scope, truth)]
        for base, head in zip(bases, heads, strict=True) if in_shards else ():
            self.must_not_write(judge.against(base), head)
        base, head = (merged(it) if in_shards else it[0] for it in (bases, heads))
        if self.judge(judge.against(base), head, truth).exit_code == 0:
            has_gaps = any(it.crashes for it in (then.scanned | then.forms | then.uploads).values())
            assert not has_gaps or gates == ("coverage>=0.5",), "A broken base was enough."
            if self.deterministic:
                assert_as_many_right(then.scanned, truth.scanned)
                assert_no_more_brittle(then, truth)

    def at_the_commit(self, unit_id, truth):
        """On files that it has not met, the commit's scanner does as today's."""
        now = truth.skills[unit_id]
        then = self.committed.get(unit_id, now)
        return then._replace(label=now.label) if then.edits == now.edits else now


class VariantsWithGit(WithVariants, WithGit):
    pass


class VariantsStoppingEarly(WithVariants, StoppingEarly):
    pass


class Everything(WithVariants, WithUploads, StoppingEarly, Combined, BesideARival, WithGit):
    pass


def merged(shards):
    return Run(merged_record(shards), ()).with_rows(it for run in shards for it in run.all_rows)


def is_selected(selection, unit_id, label):
    return selection in ("all", label) or (selection == "even" and int(unit_id[1:]) % 2 == 0)


def assert_as_many_right(then, now):
    for label in OTHER:
        shared = [it for it in then if it in now and then[it].label is label]
        before, after = (sum(bool(each[it].right) for it in shared) for each in (then, now))
        assert after >= before, "The scanner is worse."


def assert_no_more_brittle(then, now):
    """A variant may go wrong only with its original, which a fix elsewhere can make up for."""
    before, after = then.forms, now.forms
    for unit_id in before.keys() & after.keys():
        original = unit_id.partition("~")[0]
        fell_too = then.skills[original].right and not now.skills[original].right
        fell = before[unit_id].right and not after[unit_id].right
        assert fell_too or not fell, "The scanner became brittle."


def rises(then, now):
    """For each of the baseline's uploads: 1 if it is newly flagged or unscored, -1 if cleared."""
    return [
        (new.flagged is not False) - old.flagged
        for unit_id, old in then.uploads.items()
        if unit_id in now.drawn and not old.crashes
        for new in [now.skills[unit_id]]
        if new.edits == old.edits and new.label is not Label.MALICIOUS
    ]


def explore(machine, examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=14,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)


@pytest.fixture(autouse=True)
def quick_steps(monkeypatch):
    """Asking git, and reading packages' versions, would take most of each step's time."""
    monkeypatch.setattr(metadata, "version", cache(metadata.version))
    monkeypatch.setattr(record, "git_commit", lambda folder: None)


@pytest.mark.parametrize("machine", [Project, Everything])
def test_no_passing_run_is_worse_than_the_last_accepted_one(machine):
    explore(machine, 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine", [Project, VariantsWithGit, VariantsStoppingEarly, WithUploads, Combined, Everything]
)
def test_nor_in_a_longer_search(machine):
    explore(machine, 400 if machine is Project else 100)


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


def forgetting_variants(info, ids, base, why=ratchet.why_too_narrow):
    return why(info, ids, base and base.with_info(variants=()))


def drawing_no_unit_first(self, *args, init=PairedBaseline.__init__, **more):
    init(self, *args, **more)
    self.always = []


def trusting_an_early_stop(run, base, *, passed):
    is_trusted = passed and run.info.status is Status.STOPPED_EARLY
    return None if is_trusted else ratchet.why_not_advanced(run, base, passed=passed)


def voting_benign_on_a_crash(self, result):
    return result if result.outcome == "scored" else result_of("benign")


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
FAULTS_OF_FEATURES = [
    (WithVariants, "became brittle", [(comparison, "_with_variants", lambda found, *_: found)]),
    (WithVariants, "variant was dropped", [(ratchet, "why_too_narrow", forgetting_variants)]),
    (WithVariants, "variant was dropped|crash left", [(ratchet, "variants_of", lambda run: run)]),
    (WithUploads, "became louder", [(ratchet, "_louder", lambda *_: None)]),
    (WithUploads, "flag rate rose", [(gate_figures, "deltas", lambda *_: {"": 0})]),
    (StoppingEarly, "changed the result", [(PairedBaseline, "__init__", drawing_no_unit_first)]),
    (StoppingEarly, "changed the result", [(judging, "_as_decided", lambda _: (True, ""))]),
    (StoppingEarly, "A part of a run", [(saving, "why_not_advanced", trusting_an_early_stop)]),
    (Combined, "crash left|is worse|unit is wrong", [(Member, "vote", voting_benign_on_a_crash)]),
    (BesideARival, "took the baseline's", [(comparison, "are_rivals", lambda *_: False)]),
    (WithGit, "broken base", [(judging, "_gaps_in_base", lambda *_: ())]),
]
EVERY_FAULT = [(Project, *each) for each in FAULTS.items()] + FAULTS_OF_FEATURES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "fault", "patches"), EVERY_FAULT, ids=[fault for _, fault, _ in EVERY_FAULT]
)
def test_the_machine_finds_each_fault_once_its_guard_is_taken_out(
    machine, fault, patches, monkeypatch
):
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=fault):
        explore(machine, 1000)
