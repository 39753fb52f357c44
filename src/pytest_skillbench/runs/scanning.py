"""A worker's part of a run: stage a unit, scan it, check the scan and journal it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_skillbench.gateway.client import RecordingSource
from pytest_skillbench.gateway.protocol import Subject
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import PlannedUnit, longest_deadline
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.unit import Unit, Varied
from pytest_skillbench.model.variant import Variant
from pytest_skillbench.runs.shared_scans import KeptScan, SharedScans
from pytest_skillbench.scanners.client import ScannerClient, SharedSockets
from pytest_skillbench.scanners.derived import derive
from pytest_skillbench.scanners.routing import CallTerms, Notify
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import staged, workspace
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import LINK, RejectedError
from pytest_skillbench.store.journal import Journal, MemberLink, ScanEntry

TaskKey = tuple[str, int]
"""A unit's id and a repeat, which name a task within its run."""
LINK_LEFT_OUT = "link_left_out"
# Why a unit is not_scanned, when that also stops the run.
SETUP_FAILED, HOST_FAULT, SCANNER_CHANGED = "setup_failed", "host_fault", "scanner_changed"

# Flushing to the disk takes about 3 ms. A quicker scan is cheaper to repeat after a power cut.
_WORTH_FLUSHING_SECONDS = 0.5
_UNIT_CHANGED = Failed(
    outcome=Outcome.ERROR,
    reason="unit_changed",
    message="Its files changed after the run was planned. Run again.",
)


@dataclass(frozen=True, slots=True)
class Task:
    """One scan of a unit, and the parameter of its test item.

    ``survey`` fills in what it measures, and the plan what is known already.
    """

    unit: Unit = field(repr=False)  # pytest prints parameters, and a unit may hold its text
    repeat: int = 1
    run: int = 0
    """Its run's position among the runs of one command. A base has ``~position`` of its head."""
    turn: int = 0
    """Its place, from 1, where a base's scans are dealt side by side with its head's."""
    digest: str | None = None
    files: int | None = None
    size: int | None = None
    staged_as: str | None = None
    """The name of the folder that the scanner gets."""
    family: str | None = None
    known: Result | None = field(default=None, repr=False)
    """Its result, if it needs no scan: it is reused, rejected, or kept by a resume."""
    of_members: Mapping[str, KeptScan] = field(default_factory=dict, repr=False)
    """For a derived scanner, the reusable scans of this unit by its leaves, by their names."""

    @property
    def key(self) -> TaskKey:
        return self.unit.id, self.repeat

    @property
    def rejection(self) -> Failed | None:
        """Why the unit cannot be staged. No other failure is known in advance."""
        return self.known if isinstance(self.known, Failed) else None

    @property
    def planned(self) -> PlannedUnit:
        """The unit as a run records it."""
        unit = self.unit
        return PlannedUnit(
            id=unit.id,
            label=unit.label,
            facets=unit.facets,
            digest=self.digest,
            files=self.files,
            size=self.size,
            label_source=unit.label_source,
            presumed=unit.presumed,
            family=self.family,
            expect=unit.expect,
            variant=unit.variant,
            original=unit.original,
        )


def in_dealing_order(tasks: Iterable[Task]) -> list[Task]:
    """Takes the tasks run by run, with each base before its head."""
    return sorted(tasks, key=lambda task: (max(task.run, ~task.run), task.turn))


def without_change(task: Task) -> Task:
    """The task as it travels to a worker: a project's function may not be fit to send."""
    if isinstance(content := task.unit.content, Varied):
        return replace(task, unit=replace(task.unit, content=content.original))
    return task


def with_change(task: Task, variants: Mapping[str, Variant]) -> Task:
    """Undoes ``without_change``, with the worker's own variants."""
    if (name := task.unit.variant) is None:
        return task
    return replace(task, unit=replace(task.unit, content=Varied(task.unit.content, variants[name])))


@dataclass(frozen=True)
class Job:
    """What all of a run's scans have in common."""

    run_id: str | None
    scanner: Scanner
    shared: SharedSockets | None
    blind: bool
    database: Path | None
    """None on another machine: results then travel on the reports."""
    calls: CallTerms = field(default_factory=CallTerms)
    courier: RecordingSource | None = None
    """On another machine, the way to the run's recordings."""
    sharing: SharedScans | None = None
    deadlines: Mapping[str, float | None] = field(default_factory=dict)
    """What each of its scanner's leaves would have in a run of its own, by name."""

    def deadline_of(self, leaf: str, given: float | None) -> float | None:
        """A run has the longest of its leaves' deadlines. Any other is the item's, for them all."""
        is_default = self.deadlines and given == longest_deadline(self.deadlines.values())
        return self.deadlines[leaf] if is_default else given

    @property
    def terms(self) -> CallTerms:
        return replace(self.calls, database=self.database, run_id=self.run_id)


def stage_and_scan(
    unit: Unit,
    scan_path: Callable[[Path], Scan],
    folder: Path,
    *,
    blind: bool = True,
    planned_digest: str | None = None,
) -> Scan:
    """Stages a copy of the unit in ``folder``, and has ``scan_path`` scan it. It needs no run."""
    try:
        with open_tree(unit.content, unit.hide, blind) as tree, staged(tree, folder) as copy:
            if planned_digest not in (None, copy.digest):
                return unscanned(_UNIT_CHANGED)
            scan = scan_path(copy.path)
    except RejectedError as rejected:
        # A unit that has a digest was sound when the run was planned.
        return unscanned(_UNIT_CHANGED if planned_digest else rejected.result)
    if isinstance(scan.result, Scored) and LINK in tree.left_out.values():
        result = scan.result.model_copy(update={"caveats": (*scan.result.caveats, LINK_LEFT_OUT)})
        scan = scan.model_copy(update={"result": result})
    return scan


def unscanned(failure: Failed) -> Scan:
    """A failure that the scanner had no part in."""
    return Scan(result=failure, effort=Effort(attempts=0))


def derived_entry(
    run_id: str | None, scanner: Scanner, task: Task, entry_by: Callable[[Scanner], ScanEntry]
) -> ScanEntry:
    """A derived scanner's scan. ``entry_by`` makes those of its leaves that the task lacks."""
    links = []

    def scan_by(leaf: Scanner) -> tuple[Scan, bool]:
        found = task.of_members.get(leaf.info.name) or entry_by(leaf)
        reused = isinstance(found, KeptScan) or found.reused
        links.append(MemberLink(member=leaf.info.name, member_scan_id=found.scan_id, reused=reused))
        return found.scan, reused

    entry = _entry(run_id, scanner, task, derive(scanner, scan_by), task.staged_as)
    return entry.model_copy(
        update={"members": tuple(links), "reused": all(link.reused for link in links)}
    )


def _entry(
    run_id: str | None, scanner: Scanner, task: Task, scan: Scan, staged_as: str | None = None
) -> ScanEntry:
    return ScanEntry(
        run_id=run_id,
        unit_id=task.unit.id,
        repeat=task.repeat,
        fingerprint=scanner.info.fingerprint,
        digest=task.digest if staged_as else None,
        staged_as=staged_as,
        scan=scan,
    )


class ScanWorker:
    """Makes a job's scans, one at a time. It starts no scanner before that one's first scan."""

    def __init__(self, job: Job, name: str, stop: Stop, notify: Notify) -> None:
        self._job, self._name, self._stop, self._notify = job, name, stop, notify
        self._resources = ExitStack()
        self._opened: dict[str, tuple[ScannerClient, Path]] = {}
        self._journal: Journal | None = None
        self._last_members: tuple[Task | None, dict[str, KeptScan]] = None, {}
        """The latest task's scored scans by members, which a rerun must not pay for again."""

    def scan(self, task: Task, deadline: float | None) -> tuple[ScanEntry, bool]:
        """The scan, and whether it is still to be saved: this worker is remote, or has no room."""
        job = self._job
        try:
            # Before the first scan, so that none is paid for with nowhere to keep it.
            if job.database and not self._journal:
                self._journal = Journal(job.database, job.run_id or "none", self._name)
            if not job.scanner.members:
                return self._shared_or_made(job.run_id, job.scanner, task, deadline)
            entry = self._derived(task, deadline)
        except (SetupError, RunStoppedError, OSError) as error:
            return _entry(job.run_id, job.scanner, task, unscanned(self._give_up_on(error))), False
        return entry, not self._save(entry)

    def end_scanner(self) -> None:
        """Frees the scanner's processes. Another scan would start new ones."""
        self._opened.clear()
        self._resources.close()

    def close(self) -> None:
        self.end_scanner()
        if self._journal:
            self._journal.close()
            self._journal = None

    def _derived(self, task: Task, deadline: float | None) -> ScanEntry:
        """Each member's scan is journalled as it ends, so that a kill loses none."""
        job, unsaved = self._job, []
        kept = self._last_members[1] if self._last_members[0] is task else {}
        self._last_members = task, kept

        def entry_by(leaf: Scanner) -> ScanEntry:
            name = leaf.info.name
            try:
                if self._stop.reason and (leaf.info.model_backed or leaf.info.priced):
                    raise RunStoppedError(self._stop.reason)
                own = job.deadline_of(name, deadline)
                entry, is_unsaved = self._shared_or_made(None, leaf, task, own)
            except (SetupError, RunStoppedError, OSError) as error:
                return _entry(None, leaf, task, unscanned(self._give_up_on(error)))
            if is_unsaved:
                unsaved.append(entry.model_dump_json())
            elif isinstance(entry.scan.result, Scored):
                kept[name] = KeptScan(scan_id=entry.scan_id, scan=entry.scan)
            return entry

        known = replace(task, of_members={**task.of_members, **kept})
        entry = derived_entry(job.run_id, job.scanner, known, entry_by)
        return entry.model_copy(update={"unsaved_members": tuple(unsaved)})

    def _shared_or_made(
        self, run_id: str | None, scanner: Scanner, task: Task, deadline: float | None
    ) -> tuple[ScanEntry, bool]:
        """The scan that another run of this command has made, or else a new one."""
        sharing, fingerprint = self._job.sharing, scanner.info.fingerprint
        with ExitStack() as holding:
            turn = None
            if self._journal and sharing and fingerprint in sharing.fingerprints:
                key = (
                    fingerprint,
                    scanner.info.surroundings,
                    task.digest,
                    task.staged_as,
                    task.repeat,
                )
                turn = holding.enter_context(sharing.turn(key, task.run, task.unit.id))
            if turn and (found := turn.find()):
                entry = _entry(run_id, scanner, task, found.scan, task.staged_as)
                entry = entry.model_copy(update={"scan_id": found.scan_id, "reused": True})
            else:
                entry = _entry(run_id, scanner, task, *self._make(scanner, task, deadline))
            saved = self._save(entry)
            if turn and saved and not entry.reused and isinstance(entry.scan.result, Scored):
                turn.offer(entry.scan_id, entry.scan)
        return entry, not saved

    def _make(
        self, scanner: Scanner, task: Task, deadline: float | None
    ) -> tuple[Scan, str | None]:
        """The scan, and the name of the folder that the scanner got."""
        staged_as = None

        def scan_path(path: Path) -> Scan:
            nonlocal staged_as
            staged_as = path.name
            unit_id, digest = task.unit.id, task.digest
            subject = (
                Subject(unit_id=unit_id, digest=digest, repeat=task.repeat) if digest else None
            )
            return client.scan(path, deadline, subject)

        try:
            client, copies = self._open(scanner)
            scan = stage_and_scan(
                task.unit, scan_path, copies, blind=self._job.blind, planned_digest=task.digest
            )
            scan = self._vouched_for(scan, copies)
        except (SetupError, RunStoppedError, OSError):
            raise
        except Exception as error:  # a fault in an adapter, or here, costs this unit and no other
            message = scanner.secrets().mask(f"{type(error).__name__}: {error}")
            scan = Scan(result=Failed(outcome=Outcome.ERROR, reason="internal", message=message))
        return scan, staged_as

    def _open(self, scanner: Scanner) -> tuple[ScannerClient, Path]:
        job, name, enter = self._job, scanner.info.name, self._resources.enter_context
        if name not in self._opened:
            shared, terms = job.shared, job.terms
            if job.scanner.members:
                shared, terms = shared and shared.leaves[name], terms.for_member()
            client = ScannerClient(
                scanner,
                enter(workspace()),
                shared,
                stop=self._stop,
                notify=self._notify,
                terms=terms,
                courier=job.courier,
            )
            self._opened[name] = enter(client), enter(workspace())
        return self._opened[name]

    def _vouched_for(self, scan: Scan, copies: Path) -> Scan:
        """The scan, or a failure if the scanner or its folder changed meanwhile.

        A killed run has no ending, so this is checked before the scan is journalled.
        """
        if notice := self._job.scanner.edit_notice():
            failure = self._give_up(SCANNER_CHANGED, notice)
        elif not os.path.isdir(copies):  # many scanners call an empty folder benign
            failure = self._give_up(
                HOST_FAULT,
                f"The temporary folder {copies} has vanished. Set TMPDIR to a folder that "
                "nothing cleans while the run is going.",
            )
        else:
            return scan
        return Scan(result=failure, effort=scan.effort, calls=scan.calls)

    def _give_up_on(self, error: Exception) -> Failed:
        if isinstance(error, SetupError):
            return self._give_up(SETUP_FAILED, str(error))
        if isinstance(error, OSError):
            return self._give_up(
                HOST_FAULT,
                f"This machine could not run a scan: {error}. Check its limits (ulimit -a), its "
                "memory and TMPDIR, or use fewer workers.",
            )
        return self._give_up(HOST_FAULT, str(error))

    def _give_up(self, reason: str, message: str) -> Failed:
        self._stop.request(message)
        return Failed(outcome=Outcome.NOT_SCANNED, reason=reason, message=message)

    def _save(self, entry: ScanEntry) -> bool:
        if self._journal is None:
            return False
        effort = entry.scan.effort
        slow = (effort.seconds or 0) >= _WORTH_FLUSHING_SECONDS
        durable = (slow or bool(effort.cost)) and not (entry.reused or entry.members)
        try:
            for each in entry.journalled():
                self._journal.append(each, durable=durable)
        except RunStoppedError as error:
            self._stop.request(str(error))
            return False
        return True
