"""Takes runs through their life cycle: plan, start, follow, rescan, end and judge.

One command holds a sequence of runs. The caller decides which worker makes which scan, and hands
each finished scan to its run's ``LiveRun``.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.analysis.comparison.rescans import rescan
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.gateway.client import NoModelError
from pytest_skillbench.gateway.purse import Purse
from pytest_skillbench.model.errors import EXIT_STOPPED, EXIT_USAGE, SetupError
from pytest_skillbench.model.pair import naming
from pytest_skillbench.model.run import Row, RunInfo, Status
from pytest_skillbench.model.scan import NEVER_REACHED, fired_rules
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.git_base import BaseBenchmark, as_planned, side_by_side
from pytest_skillbench.runs.plan import Plan, make_plan
from pytest_skillbench.runs.recorder import Budget, LiveRun
from pytest_skillbench.runs.scanning import Job, ScanWorker, Task
from pytest_skillbench.runs.scope import Selection
from pytest_skillbench.runs.shared_scans import SharedScans, worth_sharing
from pytest_skillbench.runs.survey import EarlierScans, survey
from pytest_skillbench.scanners.client import SharedSockets, offer_sockets, preloaded_parent
from pytest_skillbench.scanners.routing import CallTerms, Notify
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import sweep_abandoned, workspace

FOLD_SECONDS = 15.0
# Rescans are numbered past any run's repeats. So they get new answers from a model, and only a
# later rescan reuses them: they are of chosen units, and would bias a run.
_FIRST_RESCAN = 10_000


@dataclass
class RunEnd:
    """How a run ended. It has no assessment if it never began, or could not be read back."""

    exit_code: int
    assessment: Assessment | None = None
    problems: list[str] = field(default_factory=list)


class RunLifecycle:
    """One run of a command. Its methods are in the order in which they are called."""

    plan: Plan
    live: LiveRun
    """From ``start`` on."""
    sharing: SharedScans | None = None
    base: "BaseLifecycle | None" = None
    """The run that a git ref stands for. This one takes it through each step first."""

    def __init__(self, benchmark: Benchmark, position: int, stop: Stop, notify: Notify) -> None:
        self.benchmark, self.position, self.stop = benchmark, position, stop
        self._notify = notify
        self._resources, self._parent = ExitStack(), ExitStack()
        self._shared: SharedSockets | None = None
        self._has_preloaded = False
        self._purse: Path | None = None

    @cached_property
    def earlier_runs(self) -> list[RunInfo]:
        """The runs that were stored before this one was planned."""
        return self.benchmark.store.runs()

    @property
    def with_base(self) -> list["RunLifecycle"]:
        return [self.base, self] if self.base else [self]

    @property
    def item_tasks(self) -> Sequence[Task]:
        """The tasks that have test items."""
        return self.plan.tasks

    def load_base(self) -> None:
        """Checks out and proves the base, if the baseline is a git ref. It stops with this run."""
        if self.benchmark.git_baseline:
            benchmark = BaseBenchmark(self.benchmark)
            self.base = BaseLifecycle(benchmark, ~self.position, self.stop, self._notify)

    def make_plan(
        self, selection: Selection, *, workers: int, deadline: float | None, keep_order: bool
    ) -> None:
        request, fingerprint = self.benchmark.request, self.benchmark.scanner.info.fingerprint
        is_new = all(run.scanner.fingerprint != fingerprint for run in self.earlier_runs)
        will_scan = not request.execution.dry_run and (request.execution.fresh or is_new)
        if base := self.base:
            base.make_plan(selection, workers=workers, deadline=deadline, keep_order=keep_order)
            known = as_planned(base.benchmark, base.plan, with_rules=request.criteria.stop_early)
            self.benchmark.judge = self.benchmark.judge.against(known)
        elif will_scan and self.position == 0:
            self.preload()  # while the corpus is surveyed, which also takes seconds
        self.plan = make_plan(
            self.benchmark,
            selection,
            position=self.position,
            workers=workers,
            deadline=deadline,
            keep_order=keep_order,
        )
        if base and self.plan.early_stop:
            base.plan, self.plan = side_by_side(base.plan, self.plan)

    def preload(self) -> None:
        """Starts loading the scanner, once, in the parent of the workers' scanner processes."""
        if not self._has_preloaded:
            self._has_preloaded = True
            self._parent.enter_context(preloaded_parent(self.benchmark.scanner, self._folder))

    def start(self, budgets: list[Budget], purse: Path | None, *, interactive: bool) -> None:
        """Starts the gateway, which may ask for a key if ``interactive``, and records the plan.

        The command's runs keep to one budget through ``budgets``, and its gateways by ``purse``.
        """
        benchmark, self._purse = self.benchmark, purse
        if self.plan.to_scan:
            folder, terms, notify = self._folder, self.job.terms, self._notify
            self._shared = self._resources.enter_context(
                offer_sockets(
                    benchmark.scanner, folder, terms, interactive=interactive, notify=notify
                )
            )
        resumed = benchmark.resumed.info if benchmark.resumed else None
        budget = self._budget(budgets)
        base = self.base.live if self.base else None
        self.live = LiveRun(
            self.plan, benchmark.store, self.stop, resumed=resumed, budget=budget, base=base
        )
        self._resources.enter_context(self._folding())

    @property
    def job(self) -> Job:
        """What a worker needs to make this run's scans."""
        benchmark, request = self.benchmark, self.benchmark.request
        scanner, blind = benchmark.scanner, request.setup.blind
        terms = CallTerms(request.execution.calls, request.execution.budget, self._purse)
        terms = terms.after(self.earlier_runs, scanner.info)
        job = Job(self.plan.info.id, scanner, self._shared, blind, benchmark.store.path, terms)
        return replace(job, sharing=self.sharing, deadlines=benchmark.deadlines)

    def unload(self) -> None:
        """Ends the preloaded scanner, with its forks. A later scan starts a process of its own."""
        self._parent.close()

    def rescan(self) -> None:
        """Scans again the units that flipped against the baseline, and notes which flips held."""
        benchmark, live, base = self.benchmark, self.live, self.benchmark.judge.baseline
        if base is None or live.info.criteria.update_baseline or live.info.ending.voided:
            return
        if self.base:
            if self.base.live.scans_left:
                return
            base = benchmark.store.load(base.info.id).with_info(status=Status.COMPLETE)
        head = benchmark.store.load(live.info.id)
        if not head.rows or any(row.result == NEVER_REACHED for row in head.rows):
            return
        planned = {row.unit.id: row.unit for row in head.rows}
        units = {unit.id: unit for unit in benchmark.corpus.units}
        base = with_real_ids(base, planned)

        def scan_again(unit_id: str, number: int) -> Row:
            unit = planned[unit_id]
            (task,) = survey(benchmark.corpus, [units[unit_id]], benchmark.request.setup.blind)
            task = replace(task, repeat=_FIRST_RESCAN + number, digest=unit.digest)
            if (scan := self._earlier_scans.find_with_findings(task)) is None:
                if self.stop.reason:
                    return Row(unit, NEVER_REACHED)
                task = self._earlier_scans.with_members(task)
                entry, unsaved = worker.scan(task, head.info.provenance.deadline)
                live.add(entry, unsaved=unsaved)
                scan = entry.scan
            rules = tuple(sorted(fired_rules(scan.findings)))
            return Row(unit, scan.result, rules=rules)

        with closing(ScanWorker(self.job, "rescans", self.stop, self._notify)) as worker:
            live.note(rescans=rescan(base, head, compare(base, head), scan_again))

    def close(self) -> None:
        """Ends the run's processes and threads."""
        self.unload()
        self._resources.close()
        if self.base:
            self.base.close()

    @property
    def why_never_began(self) -> str | None:
        """Set if its scanner, or its base's, could not be set up, and no scan was made."""
        if self.base and self.base.live.never_began and not self.live.scanned_any:
            return self.base.benchmark.refusal(str(self.stop.reason))
        return str(self.stop.reason) if self.live.never_began else None

    def finish(self) -> RunEnd:
        """Stores the run's ending, and judges it."""
        benchmark, live, judge = self.benchmark, self.live, self.benchmark.judge
        if problem := self.why_never_began:
            live.discard()
            if self.base:
                self.base.end_alone()
            return RunEnd(EXIT_USAGE, problems=[problem])
        if notice := benchmark.scanner.edit_notice():
            live.void(notice)
        try:
            if self.base:
                judge = benchmark.judge = judge.against(self.base.live.end())
            run = live.end()
        except SetupError as error:
            return RunEnd(EXIT_STOPPED, problems=[*filter(None, [self.stop.reason]), str(error)])
        assessment = judge.assess(run)
        return RunEnd(assessment.exit_code, assessment)

    def _budget(self, sharers: list[Budget]) -> Budget | None:
        scanner, dollars = self.benchmark.scanner, self.benchmark.request.execution.budget
        if dollars is None or not scanner.info.priced:  # a free one goes on when all is spent
            return None
        unmetered = None if scanner.uses_gateway else self._purse
        return Budget(dollars, sharers, Purse(unmetered, self.plan.info.id) if unmetered else None)

    @cached_property
    def _folder(self) -> Path:
        return self._resources.enter_context(workspace())

    @cached_property
    def _earlier_scans(self) -> EarlierScans:
        benchmark, fresh = self.benchmark, self.benchmark.request.execution.fresh
        return EarlierScans.of(benchmark.store, benchmark.scanner, fresh=fresh)

    @contextmanager
    def _folding(self) -> Iterator[None]:
        """Folds the journals into the database now and then, while this run is scanning."""

        def fold() -> None:
            while not ended.wait(FOLD_SECONDS):
                if self.live.scanned_any and self.live.scans_left:
                    with suppress(SetupError):  # it is reported at the end, if it lasts
                        self.benchmark.store.try_folding()

        ended = threading.Event()
        folding = threading.Thread(target=fold, daemon=True)
        folding.start()
        try:
            yield
        finally:
            ended.set()
            folding.join()


class BaseLifecycle(RunLifecycle):
    """The base of another run. It is stored as any other, and is neither judged nor reported."""

    benchmark: BaseBenchmark

    @property
    def item_tasks(self) -> Sequence[Task]:
        return self.plan.to_scan

    def close(self) -> None:
        """Also removes the checkout. Each scan was checked against it as it ended."""
        super().close()
        self.benchmark.close()

    def end_alone(self) -> None:
        """Keeps what it has scanned, for a head that never began."""
        if self.live.scanned_any:
            with suppress(SetupError):
                self.live.end()
        else:
            self.live.discard()


class RunSequence:
    """The runs of one command, whose scans are dealt in this order.

    Each run has a stop of its own, so that one scanner's dead key does not end the others.
    """

    def __init__(self, notify: Notify) -> None:
        self.stop = Stop()
        """Stops every run."""
        self.runs: list[RunLifecycle] = []
        self.started: list[RunLifecycle] = []
        self.refused: dict[RunLifecycle, str] = {}
        """The runs that could not reach their models, with the reasons."""
        self._notify = notify
        self._resources = ExitStack()

    def add(self, benchmark: Benchmark) -> RunLifecycle:
        run = RunLifecycle(benchmark, len(self.runs), self.stop.child(), self._notify)
        self.runs.append(run)
        return run

    def start(self, planned: list[RunLifecycle], *, interactive: bool) -> None:
        """Starts all the runs or none, so that no scan is paid for before a refusal.

        Only a run that cannot reach its model is left out, while another can go on.
        """
        budgets: list[Budget] = []
        has_budget = any(run.benchmark.request.execution.budget is not None for run in planned)
        purse = self._resources.enter_context(workspace()) if has_budget else None
        infos = [run.plan.info for run in planned]
        first = next((it.provenance.first_run for it in infos if it.provenance.first_run), None)
        try:
            self._share_scans([each for run in planned for each in run.with_base])
            for run in planned:
                if len(planned) > 1:
                    info = run.plan.info.changed(first_run=first or infos[0].id)
                    run.plan = replace(run.plan, info=info)
                with naming(run.benchmark.request.pair):
                    try:
                        for each in run.with_base:
                            each.start(budgets, purse, interactive=interactive)
                            self.started.append(each)
                    except NoModelError as error:
                        self.refused[run] = str(error)
                        if run.base in self.started:
                            self.started.pop().live.discard()
                        run.close()
            if self.refused and not self.started:
                raise SetupError("\n".join(dict.fromkeys(self.refused.values())))
            for run, reason in self.refused.items():
                self._notify(f"{run.benchmark.request.pair} is left out. {reason}")
            self.preload_in_turn()
        except SetupError:
            self.discard()
            raise

    def _share_scans(self, runs: list[RunLifecycle]) -> None:
        fresh = any(run.benchmark.request.execution.fresh for run in runs)
        if shared := worth_sharing([run.benchmark.scanner for run in runs], fresh=fresh):
            sharing = SharedScans(self._resources.enter_context(workspace()), shared)
            for run in runs:
                run.sharing = sharing

    def preload_in_turn(self) -> None:
        """Loads each scanner shortly before the workers reach it, and unloads it after them.

        Call it as scans end. Memory then holds two scanners at most, and usually one.
        """
        scans_ahead, later_has_begun = 0, False
        for run in reversed(self.started):
            if later_has_begun and (run.stop.cancelled or not run.live.scans_left):
                run.unload()
            later_has_begun |= run.live.scanned_any
        for run in self.started:
            if run.live.scans_left and not run.stop.reason:
                if scans_ahead <= 2 * run.plan.info.provenance.workers:  # each holds two items
                    run.preload()
                is_beside_its_head = run.position < 0 and run.plan.early_stop
                scans_ahead += 0 if is_beside_its_head else run.live.scans_left

    def keep_to_budget(self) -> None:
        for run in self.started:
            run.live.keep_to_budget()

    def finish(self) -> dict[RunLifecycle, RunEnd]:
        """Ends and judges the runs that started. One that was left out has its reason."""
        ends = {run: RunEnd(EXIT_USAGE, problems=[why]) for run, why in self.refused.items()}
        ends |= {run: run.finish() for run in self.runs if run in self.started}
        return {run: ends[run] for run in self.runs if run in ends}

    def discard(self) -> None:
        """Forgets the started runs, after a refusal that came before any scan."""
        while self.started:
            self.started.pop().live.discard()

    def close(self) -> None:
        for run in self.runs:
            run.close()
        self._resources.close()
        self.stop.close()
        sweep_abandoned()  # for workers that died on the way
