"""Says so when the latest run is not the one that its reader probably has in mind."""

from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.text import printable
from pytest_skillbench.store.database import LATEST, Store


def partial_run_note(store: Store, ref: str, info: RunInfo, hint: str = "--run={}") -> str | None:
    """For stderr. ``info`` is the run that ``ref`` gave, and ``hint`` how to name another."""
    if ref != LATEST:
        return None
    units = store.unit_counts()
    if not (lack := _lack(info, units.get(info.id, 0))):
        return None
    note = f"Read the latest run, {info.id}, which {lack}."
    full = [run for run in store.runs() if not _lack(run, units.get(run.id, 0))]
    same_corpus = [run for run in full if run.corpus.name == info.corpus.name]
    same_scanner = [run for run in same_corpus if run.scanner.name == info.scanner.name]
    if last := next(iter(same_scanner or same_corpus), None):
        note += f" For the last full run of {last.scanner.name}, use {hint.format(last.id)}"
    return printable(note)


def _lack(info: RunInfo, units: int) -> str | None:
    if units < info.scope.corpus_units:
        selected = f" ({' '.join(info.scope.filters)})" if info.scope.filters else ""
        return f"has only {units:,} of {info.scope.corpus_units:,} units{selected}"
    if info.ending.voided:
        return "is void"
    return "has not finished" if info.status.unfinished else None
