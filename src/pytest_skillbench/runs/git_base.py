"""The run behind ``--skillbench-baseline=git:REF``: a commit's scanner, on today's units."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import GIT_PREFIX, Criteria, Row, Run, RunInfo
from pytest_skillbench.model.scan import NEVER_REACHED, fired_rules
from pytest_skillbench.model.text import printable
from pytest_skillbench.runs import joining
from pytest_skillbench.runs.base_scanner import BaseCheckout
from pytest_skillbench.runs.base_settings import BaseSettings
from pytest_skillbench.runs.benchmark import Benchmark, ChosenScanner
from pytest_skillbench.runs.checkout import Commit, find_commit
from pytest_skillbench.runs.criteria import Judge
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.staging.copy import workspace
from pytest_skillbench.store.database import Store

_TWO_RUNS = (
    "To compare in two runs, build and install that commit, and run it with "
    "--skillbench-name=base. Then do the same for your change, with --skillbench-baseline=base."
)


class BaseBenchmark(Benchmark):
    """The benchmark of the ``head``'s base. It has none of the head's name, gates or reports."""

    def __init__(self, head: Benchmark) -> None:
        assert head.git_baseline
        vars(self).update(vars(head))
        self._head, self._ref, self.git_baseline = head, head.git_baseline, None
        self._resources = ExitStack()
        self.resumed = self._base_to_resume()
        resumed_at = self.resumed.info.provenance.git_commit if self.resumed else None
        ref = resumed_at or self._ref.removeprefix(GIT_PREFIX)
        self.commit: Commit = find_commit(ref, self.request.rootdir)
        try:
            self._load()
        except SetupError as error:
            self.close()
            raise SetupError(self.refusal(str(error))) from None
        names = (leaf.info.name for leaf in self.scanner.leaves)
        self.deadlines = {it: head.deadlines.get(it, head.request.deadline) for it in names}

    @property
    def header(self) -> str:
        return printable(f"skillbench: the base is {self._ref}, commit {self.commit.id[:7]}")

    def refusal(self, problem: str) -> str:
        return f"The base {self._ref} ({self.commit.id[:7]}) cannot be run. {problem}\n{_TWO_RUNS}"

    def filed(self, info: RunInfo) -> RunInfo:
        scanner = info.scanner
        if not scanner.reusable:  # the commit says what its unwatched files are
            scanner = scanner.model_copy(update={"surroundings": None})
        own = {"git_commit": self.commit.id, "git_dirty": False, "base_ref": self._ref}
        return super().filed(info).changed(scanner=scanner, **own)

    def close(self) -> None:
        """Removes the checkout. That of a killed run is swept away by the next."""
        self._resources.close()

    def _load(self) -> None:
        folder = self._resources.enter_context(workspace())
        checkout = BaseCheckout(self.commit, self._head.scanner, self.all_corpora, folder)
        checkout.write()
        if self.resumed:
            name, policy = self.resumed.info.scanner.name, self.resumed.info.policy
        else:
            inifile = checkout.inifile(self.request.inifile)
            settings = BaseSettings(self._head, inifile, checkout.rootdir)
            name, policy = settings.scanner_name(), settings.policy()
        criteria = Criteria(policy=policy)
        self.judge = Judge(criteria, criteria, None, None, None, ())
        setup = replace(self.request.setup, scanner=name)
        self.request = replace(self.request, setup=setup, criteria=criteria, name=None)
        self.choice = self.checked(ChosenScanner(checkout.load_scanner(name)))

    def _base_to_resume(self) -> Run | None:
        """A resumed run keeps its base, wherever the ref has moved since."""
        own = self._head.resumed.info.criteria if self._head.resumed else None
        if not own or own.baseline_name != self._ref:
            return None
        is_stored = any(info.id == own.baseline_id for info in self.store.runs())
        return joining.load(self.store, str(own.baseline_id)) if is_stored else None


def as_planned(base: Benchmark, plan: Plan, *, with_rules: bool) -> Run:
    """The base before its first scan, with the results that are known already."""
    known = {task.key: task.known for task in plan.tasks}
    kept = base.resumed.all_rows if base.resumed else ()
    rules = {(row.unit.id, row.repeat): row.rules for row in kept}
    if plan.reused and with_rules:
        findings = base.store.findings_by_scan(plan.info.scanner.fingerprint)
        for key, scan_id in plan.reused.items():
            rules[key] = tuple(sorted(fired_rules(findings.get(scan_id, ()))))
    rows = (
        Row(unit, known.get(key) or NEVER_REACHED, key[1], rules.get(key, ()))
        for unit in plan.units
        for key in ((unit.id, n) for n in range(1, plan.info.experiment.repeats + 1))
    )
    return Run(plan.info, ()).with_rows(rows).under(plan.info.policy)


def side_by_side(base: Plan, head: Plan) -> tuple[Plan, Plan]:
    """Both plans in the order of the head's early stop, without the scans that it cannot need."""
    assert head.early_stop
    turns = {unit_id: turn for turn, unit_id in enumerate(head.early_stop.order, 1)}
    # The head can replay a model's answers only once the base has had them.
    lag = 2 * head.info.provenance.workers * head.info.scanner.model_backed

    def in_turn(plan: Plan, later: int) -> Plan:
        needed = (it for it in plan.to_scan if it.unit.id in turns)
        tasks = [it for it in plan.tasks if it.known]
        tasks += [replace(it, turn=turns[it.unit.id] + later) for it in needed]
        left_out = plan.left_out + len(plan.tasks) - len(tasks)
        return replace(plan, tasks=tasks, early_stop=head.early_stop, left_out=left_out)

    return in_turn(base, 0), in_turn(head, lag)


def merge_bases(shards: Sequence[tuple[Store, Run]], merged: RunInfo, target: Store) -> RunInfo:
    """Merges the shards' bases into ``target``, and returns ``merged`` with that as its own."""
    found = [
        (store, store.load(info.id))
        for store, shard in shards
        for info in store.runs()
        if info.id == shard.info.criteria.baseline_id and info.provenance.base_ref
    ]
    if len(found) < len(shards) or not all(run.info.scope.shard for _, run in found):
        raise SetupError(
            f"Some shards lack their base, {merged.criteria.baseline_name}. Run each with that "
            "baseline, or name another with --baseline."
        )
    if len({run.info.provenance.git_commit for _, run in found}) > 1:
        raise SetupError(
            "The shards' bases are of different commits. Give each the same commit's id, as in "
            "--skillbench-baseline=git:1a2b3c4."
        )
    base = joining.merged_record([run for _, run in found])
    with workspace() as scratch:
        target.add_merged(base, [(store, run.info.id) for store, run in found], scratch)
    rescans = tuple(it.model_copy(update={"baseline_id": base.id}) for it in merged.ending.rescans)
    return merged.changed(baseline=base.id, baseline_id=base.id, rescans=rescans)
