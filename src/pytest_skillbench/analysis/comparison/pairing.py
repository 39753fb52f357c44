"""Lines two runs up unit by unit, and names what could not be paired or was set up differently."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import PlannedUnit, Row, Run, RunInfo, Status
from pytest_skillbench.model.scan import Failed, Outcome, Scored
from pytest_skillbench.model.scanner_files import changed_files
from pytest_skillbench.model.text import first_few

_IS_RIGHT: dict[Cell | None, bool | None] = {None: None, **{cell: not cell.wrong for cell in Cell}}
_NOT_RECORDED = "not_recorded"


class Unpaired(Record):
    """The ids of the units that a comparison leaves out, by cause."""

    only_in_base: tuple[str, ...]
    only_in_head: tuple[str, ...]
    changed: tuple[str, ...]
    """The same id, with other content."""
    skipped: tuple[str, ...]
    """Left out on purpose, by a run that stopped early."""
    relabelled: tuple[str, ...] = ()
    """A new label would turn a fresh miss into a fix."""


class Difference(Record):
    """Something that the two set-ups do not share. None is "not set"."""

    what: str
    base: str | None
    head: str | None


class Pair(NamedTuple):
    """A unit's rows in both runs, as many on each side."""

    unit: PlannedUnit
    """The head's."""
    family: str
    positive: bool
    base: Sequence[Row]
    head: Sequence[Row]
    before: list[bool | None]
    """Whether each of the base's scans was right. None if it is unscored."""
    after: list[bool | None]


def pair_up(base: Run, head: Run) -> tuple[list[Pair], Unpaired]:
    """Each run keeps its own threshold. The head says which labels are positive."""
    before, after = rows_by_unit(base.rows), rows_by_unit(head.rows)
    policies = _policy_of(base, head.info.policy.positive), head.info.policy
    pairs, changed, skipped, relabelled = [], [], [], []
    for unit_id, new in after.items():
        if (old := before.get(unit_id)) is None:
            continue
        if old[0].unit.label is not new[0].unit.label:
            relabelled.append(unit_id)
        elif not same_content(old[0].unit, new[0].unit):
            changed.append(unit_id)
        elif _was_skipped(old, base.info) or _was_skipped(new, head.info):
            skipped.append(unit_id)
        else:
            pairs.append(pair_of(old, new, *policies))
    return pairs, Unpaired(
        only_in_base=tuple(unit_id for unit_id in before if unit_id not in after),
        only_in_head=tuple(unit_id for unit_id in after if unit_id not in before),
        changed=tuple(changed),
        skipped=tuple(skipped),
        relabelled=tuple(relabelled),
    )


def standings(run: Run, positive: str) -> dict[str, bool | None]:
    """Whether most of each unit's scans are right. None if it has no verdict."""
    policy, found = _policy_of(run, positive), {}
    for unit_id, rows in rows_by_unit(run.rows).items():
        rights = [_IS_RIGHT[policy.cell(row.unit.label, row.result)] for row in rows]
        scored = len(rights) - rights.count(None)
        found[unit_id] = 2 * rights.count(True) > scored if scored else None
    return found


def _policy_of(run: Run, positive: str) -> Policy:
    return run.info.policy.model_copy(update={"positive": positive})


def same_content(old: PlannedUnit, new: PlannedUnit) -> bool:
    """Without a digest, as for a rejected unit or a table of predictions, the id must do."""
    return old.digest == new.digest or old.digest is None or new.digest is None


def differences(base: RunInfo, head: RunInfo) -> tuple[Difference, ...]:
    before, after = dict(_set_up(base)), dict(_set_up(head))
    found = [
        Difference(what=what, base=before.get(what), head=after.get(what))
        for what in before | after
        if before.get(what) != after.get(what)
    ]
    if names := changed_files(base.scanner.files, head.scanner.files):
        changed = f"changed in {first_few(names, 5)}"
        found.append(Difference(what="scanner files", base="as before", head=changed))
    old, new = base.scanner.fingerprint, head.scanner.fingerprint
    if old != new and not any(each.what.startswith("scanner") for each in found):
        found.insert(0, Difference(what="scanner fingerprint", base=old[:12], head=new[:12]))
    return tuple(found)


def pair_of(old: Sequence[Row], new: Sequence[Row], old_policy: Policy, policy: Policy) -> Pair:
    # The test is exact only if the two sides could be swapped, so they must be as long.
    old, new = old[: len(new)], new[: len(old)]
    unit = new[0].unit
    family = unit.family or old[0].unit.family or unit.digest or unit.id
    before = [_IS_RIGHT[old_policy.cell(unit.label, row.result)] for row in old]
    after = [_IS_RIGHT[policy.cell(unit.label, row.result)] for row in new]
    return Pair(unit, family, policy.is_positive(unit.label), old, new, before, after)


def rows_by_unit(rows: Iterable[Row]) -> dict[str, list[Row]]:
    by_unit: dict[str, list[Row]] = {}
    for row in rows:
        by_unit.setdefault(row.unit.id, []).append(row)
    return by_unit


def variants_of(run: Run, ids: Container[str] | None = None) -> Run:
    """The run's variants, or those with these ids, as a run of their own.

    A unit's variants stand or fall together, so they are of one family.
    """
    rows = (
        replace(row, unit=replace(unit, family=unit.family or unit.original))
        for row in run.variant_rows
        for unit in [row.unit]
        if ids is None or unit.id in ids
    )
    return Run(run.info, tuple(rows))


def _was_skipped(rows: Sequence[Row], info: RunInfo) -> bool:
    return info.status is Status.STOPPED_EARLY and any(
        row.result.outcome is Outcome.NOT_SCANNED for row in rows
    )


def _set_up(info: RunInfo) -> Iterator[tuple[str, str | None]]:
    scanner, scope = info.scanner, info.scope
    yield "scanner", scanner.name
    yield "scanner adapter", scanner.adapter
    yield "scanner adapter version", str(scanner.adapter_version or "") or None
    yield "scanner version", scanner.version
    yield "scanner source", scanner.source_hash and scanner.source_hash[:12]
    yield "scanner model", scanner.model
    for name, value in sorted(scanner.settings.items()):
        yield f"scanner setting {name}", value
    yield "corpus", info.corpus.name
    yield "corpus revision", info.corpus.revision
    yield "kinds", ",".join(scope.kinds)
    yield "filters", " ".join(scope.filters) or None
    yield "shard", "/".join(map(str, scope.shard)) if scope.shard else None
    yield "blind", "yes" if info.experiment.blind else "no"
    yield (
        "deadline",
        None if info.provenance.deadline is None else f"{info.provenance.deadline:g} s",
    )
    yield "repeats", str(info.experiment.repeats)
    yield "variants", ",".join(info.experiment.variants) or None
    yield "positive", info.policy.positive
    yield "threshold", None if info.policy.threshold is None else f"{info.policy.threshold:g}"
    yield "skillbench version", info.provenance.skillbench_version or None


def heard_the_same(base: Row, head: Row) -> bool:
    """Every answer behind the head's verdict is one that the base got too.

    It is not enough that the head made no live call: another run's recordings are new draws.
    """
    before, after = (row.effort and row.effort.answers for row in (base, head))
    if not (before and after and isinstance(base.result, Scored)):
        return False
    return isinstance(head.result, Scored) and (
        before == after or set(after.split()) <= set(before.split())
    )


def is_unrecorded(row: Row) -> bool:
    """It needed a live call, in a run that could make none."""
    return isinstance(row.result, Failed) and row.result.reason == _NOT_RECORDED


def lacks_a_call(pair: Pair) -> bool:
    """Such a unit is not missing at random: it is one that the change touched."""
    return None in pair.after and any(
        before is not None and is_unrecorded(row)
        for before, row in zip(pair.before, pair.head, strict=True)
    )


def is_unsteady(base: RunInfo, head: RunInfo, pairs: Sequence[Pair]) -> bool:
    """The same code gave two verdicts on the same answers, so it has noise of its own."""
    if base.scanner.fingerprint != head.scanner.fingerprint or not head.scanner.reusable:
        return False
    return any(
        before != after and heard_the_same(old, new)
        for pair in pairs
        for before, after, old, new in zip(
            pair.before, pair.after, pair.base, pair.head, strict=True
        )
    )
