"""Gathers what is known of a unit from the store and from the corpus, wherever that is now."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from pytest_skillbench.explain.differences import differences
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import LATEST, PlannedUnit, RunInfo, opaque_id
from pytest_skillbench.model.scan import NEVER_REACHED, Component
from pytest_skillbench.model.text import first_few, printable, shortened
from pytest_skillbench.model.unit import (
    Archive,
    Content,
    Corpus,
    Folder,
    LoneFile,
    UnitLabel,
    is_held_out,
)
from pytest_skillbench.model.variant import SEPARATOR, variant_id
from pytest_skillbench.reports.next_commands import command
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.runs.revisiting import Revisited, UnitsOnDisk, reported_member
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.editing import varied
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError, Tree
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.unit_details import (
    FilesOnDisk,
    Original,
    PastVerdict,
    ScanDetails,
    StoredUnit,
    UnitDetails,
    UnitFile,
    UnitMatch,
    matching_units,
    read_scans,
    read_unit,
    unit_ids_query,
)
from pytest_skillbench.variants.registry import BUILT_IN

_AROUND = 2
_MAX_LINE = 1000
_OPENED_FILES, _OPENING_LINES, _OPENING_BYTES = 3, 30, 1 << 16
_MAX_READ = 16 << 20
_NODE_ID = re.compile(r"skillbench::\w+\[(.*?)(?:#\d+)?\]")


def find_unit(store: Store, typed: str, ref: str | None, *, holdout: bool) -> tuple[RunInfo, str]:
    """The unit's id, and the run ``ref`` or else the newest that has the unit."""
    info = open_run(ref or LATEST, store, needs="the scanner's findings and the units' files").info
    name = printable(typed.strip())
    name = node[1] if (node := _NODE_ID.fullmatch(name)) else name.rstrip("/") or name
    matches = matching_units(store, name, info.id if ref else None) if name else []
    fitting = _closest(matches, name)
    part, _, variant = name.rpartition(SEPARATOR)
    if part and "/" not in variant and not any(SEPARATOR in it.unit_id for it in fitting):
        return _find_variant(store, part, variant, ref, holdout=holdout)
    if not fitting:
        raise SetupError(_no_such_unit(store, name, info, ref, holdout))
    visible = [it for it in fitting if holdout or not it.held_out]
    if not visible:
        raise held_out_error(name)
    ids = [it.unit_id for it in visible if it.corpus == visible[0].corpus]
    if len(ids) > 1:
        raise SetupError(
            f"{shortened(name, 200)!r} could be any of {first_few(ids, 5)}. Type more of the id."
        )
    return info if ref else store.find(visible[0].run_id), ids[0]


def _find_variant(
    store: Store, typed: str, variant: str, ref: str | None, *, holdout: bool
) -> tuple[RunInfo, str]:
    info, original = find_unit(store, typed, ref, holdout=holdout)
    whole = variant_id(original, variant)
    if all(it.unit_id != whole for it in matching_units(store, whole, ref and info.id)):
        raise SetupError(
            f"{original} was not scanned as the variant {shortened(variant, 80)!r}. Either that "
            "does not apply to it, or --skillbench-variants did not name it."
        )
    return find_unit(store, whole, ref, holdout=holdout)


def _closest(matches: Sequence[UnitMatch], name: str) -> Sequence[UnitMatch]:
    """The exact matches if there are any, so that x/demo can be had although x/demo-2 exists."""
    return (
        [it for it in matches if name in (it.unit_id, opaque_id(it.unit_id))]
        or [it for it in matches if f"/{it.unit_id}".casefold().endswith(f"/{name}".casefold())]
        or matches
    )


def _no_such_unit(store: Store, name: str, info: RunInfo, ref: str | None, holdout: bool) -> str:
    for each in info.corpus.corrections:
        is_named = each.id == name or each.id.endswith(f"/{name}")
        if is_named and each.label is None and (holdout or not each.held_out):
            return f"{each.id} is excluded by a correction, so it was not scanned: {each.reason}"
    where = f"The run {info.id} has no unit" if ref else "No stored run has a unit"
    other = "leave out --run, or " if ref else ""
    ids = unit_ids_query(holdout=holdout)
    listing = command("query", ids, f"--run={info.id}", db=database_to_name(store.path))
    return (
        f"{where} with {shortened(name, 200)!r} in its id. Type less of it, or {other}"
        f"see the ids with: {listing}"
    )


def held_out_error(name: str) -> SetupError:
    return SetupError(
        f"{shortened(name, 200)!r} names only what is held out. A rule written from that proves "
        "nothing about other skills. To see it all the same, add --holdout."
    )


def stored_unit(store: Store, info: RunInfo, unit_id: str, *, holdout: bool) -> StoredUnit:
    stored = read_unit(store, info.id, unit_id, holdout=holdout)
    if is_held_out(stored.unit.facets) and not holdout:
        raise held_out_error(unit_id)
    return stored


def unit_details(
    store: Store, info: RunInfo, unit_id: str, rootdir: Path, *, holdout: bool = False
) -> UnitDetails:
    stored = stored_unit(store, info, unit_id, holdout=holdout)
    unit, scans = stored.unit, list(_scans(stored, info))
    source = stored_unit(store, info, unit.original, holdout=holdout) if unit.original else stored
    with UnitsOnDisk(info, rootdir).open(source.unit) as unvaried:
        found = _varied(unvaried, unit)
        original = (
            _original(source, info, unvaried.tree, found.tree, scans) if unit.variant else None
        )
        scans = [with_lines(scan, found.tree) for scan in scans]
        on_disk = files_on_disk(found, [file for scan in scans for file in scan.components])
        is_miss = any(scan.cell is Cell.FN for scan in scans)
        missed = found.tree if is_miss and not original else None
        openings = dict(islice(_openings(missed), _OPENED_FILES)) if missed else {}
    return UnitDetails(
        id=unit.id,
        corpus=info.corpus.name,
        run=info.id,
        scanner=info.scanner.name,
        scanner_version=info.scanner.version,
        policy=info.policy,
        label=unit.label,
        label_source=unit.label_source,
        presumed=unit.presumed,
        correction=info.corpus.correction_of(source.unit.id),
        facets=dict(unit.facets),
        expect=unit.expect,
        family=unit.family,
        relatives=source.relatives,
        on_disk=on_disk,
        openings=openings,
        scans=tuple(scans),
        history=tuple(_history(stored, info, store.runs())),
        variant=unit.variant,
        original=original,
        variants=_cells_of_variants(store, info, unit),
    )


def _varied(found: Revisited, unit: PlannedUnit) -> Revisited:
    """The unit's own files, given its original's."""
    if unit.variant is None or found.tree is None:
        return found
    if unit.variant not in BUILT_IN:
        return Revisited(
            problem="Only pytest can make a project's own variant, so no diff follows."
        )
    try:
        tree = varied(found.tree, BUILT_IN[unit.variant])
        is_same = digest_of(tree) == unit.digest
    except RejectedError as rejected:
        return Revisited(problem=str(rejected))
    problem = None if is_same else "The variant is made differently now than in the run."
    return Revisited(tree=tree, problem=found.problem or problem)


def _original(
    stored: StoredUnit,
    info: RunInfo,
    tree: Tree | None,
    varied_tree: Tree | None,
    varied_scans: Sequence[ScanDetails],
) -> Original:
    scans = tuple(with_lines(scan, tree) for scan in _scans(stored, info))
    if not (tree and varied_tree):
        return Original(id=stored.unit.id, scans=scans)
    kept = {finding.rule for scan in varied_scans for finding in scan.findings}
    lost = [
        (member.name, finding.line)
        for scan in scans
        for finding in scan.findings
        if finding.rule not in kept and (member := reported_member(tree, finding.file or ""))
    ]
    changes, count = differences(tree, varied_tree, set(lost))
    return Original(id=stored.unit.id, scans=scans, changes=changes, change_count=count)


def _cells_of_variants(
    store: Store, info: RunInfo, unit: PlannedUnit
) -> dict[str, tuple[Cell | None, ...]]:
    names = {variant_id(unit.id, name): name for name in info.experiment.variants}
    cells: dict[str, tuple[Cell | None, ...]] = {}
    for (unit_id, _), scan in sorted(read_scans(store, info.id, names).items()) if names else ():
        name = names[unit_id]
        cells[name] = (*cells.get(name, ()), info.policy.cell(unit.label, scan.result))
    return cells


def _scans(stored: StoredUnit, info: RunInfo) -> Iterator[ScanDetails]:
    for each in stored.results:
        if each.run_id == info.id:
            scan = stored.scans.get(each.scan_id or "") or ScanDetails(result=each.result)
            details = {"repeat": each.repeat, "reused": each.reused}
            yield judged(scan, stored.unit.label, info.policy).model_copy(update=details)


def judged(scan: ScanDetails, label: UnitLabel, policy: Policy) -> ScanDetails:
    result = policy.settle(scan.result)
    return scan.model_copy(update={"result": result, "cell": policy.cell(label, result)})


def _history(stored: StoredUnit, shown: RunInfo, runs: Sequence[RunInfo]) -> Iterator[PastVerdict]:
    digest = stored.unit.digest
    for run in runs:
        for each in (it for it in stored.results if it.run_id == run.id):
            same_files = each.digest == digest if each.digest and digest else None
            # Another corpus may give the same id to another skill.
            if same_files or run.corpus.name == shown.corpus.name:
                result = run.policy.settle(each.result)
                yield PastVerdict(
                    run=run.id,
                    started_at=run.provenance.started_at,
                    scanner=run.scanner.name,
                    scanner_version=run.scanner.version,
                    commit=run.provenance.git_commit,
                    repeat=each.repeat,
                    label=each.label,
                    result=result,
                    cell=run.policy.cell(each.label, result),
                    same_files=same_files,
                )


def with_lines(scan: ScanDetails, tree: Tree | None) -> ScanDetails:
    """Gives each finding the lines around it."""

    @cache
    def lines_of(file: str) -> list[bytes]:
        with suppress(RejectedError):
            if tree and (member := reported_member(tree, file)):
                return member.head(_MAX_READ).splitlines()
        return []

    def around(file: str | None, line: int | None) -> dict[int, str]:
        if not file or not line or line > len(lines := lines_of(file)):
            return {}
        return {
            at: _as_text(lines[at - 1])
            for at in range(max(line - _AROUND, 1), min(line + _AROUND, len(lines)) + 1)
        }

    findings = (it.model_copy(update={"lines": around(it.file, it.line)}) for it in scan.findings)
    members = {name: with_lines(each, tree) for name, each in scan.members.items()}
    return scan.model_copy(update={"findings": tuple(findings), "members": members})


def _openings(tree: Tree) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each text file's first lines: the manifest, then scripts, where an attack usually is."""

    def rank(name: str) -> tuple[bool, bool]:
        return name.casefold() != "skill.md", not name.endswith((".sh", ".py", ".js", ".ts"))

    for member in sorted(tree.members, key=lambda it: rank(it.name)):
        with suppress(RejectedError):
            if (head := member.head(_OPENING_BYTES)).strip() and b"\0" not in head:
                yield member.name, tuple(map(_as_text, head.splitlines()[:_OPENING_LINES]))


def _as_text(line: bytes) -> str:
    return shortened(line[: 4 * _MAX_LINE].decode(errors="replace"), _MAX_LINE)


def files_on_disk(found: Revisited, read: Sequence[Component]) -> FilesOnDisk:
    """The unit's files, and which the scanner read. If they are gone, those that it listed."""
    place, tree = place_of(found.content), found.tree
    if tree is None:
        listed = {it.path: UnitFile(path=it.path, size=it.size, read=True) for it in read}
        return FilesOnDisk(place=place, problem=found.problem, files=tuple(listed.values()))
    seen = {member.name for it in read if (member := reported_member(tree, it.path))}
    files = (
        UnitFile(path=it.name, size=it.size, read=it.name in seen if read else None)
        for it in tree.members
    )
    return FilesOnDisk(
        place=place, problem=found.problem, files=tuple(files), left_out=tree.left_out
    )


def place_of(content: Content | None) -> str | None:
    return content.path if isinstance(content, Folder | Archive | LoneFile) else None


def scans_in_run(
    store: Store, info: RunInfo, wanted: Sequence[tuple[PlannedUnit, int]], corpus: Corpus
) -> Iterator[ScanDetails]:
    """The scan of each unit and repeat, in a run whose ``corpus`` is still loaded."""
    units = {unit.id: unit for unit in corpus.units}
    scans = read_scans(store, info.id, {unit.id for unit, _ in wanted})
    for planned, repeat in wanted:
        scan = scans.get((planned.id, repeat)) or ScanDetails(result=NEVER_REACHED)
        if any(it.line for it in scan.findings) and (unit := units.get(planned.id)):
            with (
                suppress(RejectedError, RunStoppedError),
                open_tree(unit.content, unit.hide, info.experiment.blind) as tree,
            ):
                scan = with_lines(scan, tree)
        yield judged(scan, planned.label, info.policy)
