"""A command's runs, one for each scanner and corpus that it names."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_toml
from pytest_skillbench.model.pair import (
    Pair,
    check_baselines_apart,
    check_names_apart,
    has_placeholder,
    report_files,
)
from pytest_skillbench.model.run import LATEST, RunInfo
from pytest_skillbench.model.unit import AS_PUBLISHED
from pytest_skillbench.runs.benchmark import Benchmark, scanner_name
from pytest_skillbench.runs.loaded_corpora import Corpora
from pytest_skillbench.runs.opening import PairStore, open_run
from pytest_skillbench.runs.request import Request
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME
from pytest_skillbench.store.database import Store

_Wanted = tuple[Request, RunInfo | None]
"""A request for one run, and the stored run if it is a resume."""


def requests_for(asked: Request, corpora: Corpora) -> list[Request]:
    """The runs that a command asks for, scanner by scanner, with their placeholders filled."""
    store = Store(asked.database)
    specs = _corpus_specs(asked.setup.corpus, asked.rootdir) if asked.setup.corpus else []
    wanted: list[_Wanted]
    if asked.resume:
        wanted = _resumes(asked, asked.resume, specs, store)
    else:
        names = scanner_names(asked.setup.scanner, asked.rootdir) if asked.setup.scanner else [None]
        wanted = [(_narrowed(asked, name, spec), None) for name in names for spec in specs]
    if len(wanted) == 1 and not _needs_its_pair(asked, store):
        return [request for request, _ in wanted]
    pairs = [Pair.of(run) if run else _pair(request, corpora) for request, run in wanted]
    _check_distinct(pairs)
    requests = [_filled(it, pair, store) for (it, _), pair in zip(wanted, pairs, strict=True)]
    reports = report_files(pairs, asked.reports)
    # A resume keeps its run's own baseline, whatever the ini file says.
    is_new = not all(it.resume for it in requests)
    check_baselines_apart(pairs, asked.criteria.baseline if is_new else asked.typed.get("baseline"))
    check_names_apart(pairs, asked.name)
    return [replace(it, reports=reports) for it in requests]


def scanner_names(value: str, rootdir: Path) -> list[str]:
    def is_one(name: str) -> bool:
        file = rootdir / CONFIG_NAME
        tables = read_toml(file).get("scanners") if file.exists() else None
        return isinstance(tables, dict) and name in tables

    return _split(value, "scanners", is_one)


def _corpus_specs(value: str, rootdir: Path) -> list[str]:
    def is_one(spec: str) -> bool:
        name = spec.removesuffix(AS_PUBLISHED)
        paths = map(os.path.expanduser, (spec, name, name.replace("\\", "/")))
        return any(map(os.path.exists, paths)) or name in load_datasets(rootdir)

    return _split(value, "corpora", is_one)


def _split(value: str, things: str, is_one: Callable[[str], bool]) -> list[str]:
    if "," not in value or is_one(value):
        return [value]
    parts = [part.strip() for part in value.split(",")]
    if not all(parts):
        raise SetupError(
            f"The list of {things} {value!r} has an empty part. Write it as a,b with no space."
        )
    if twice := [part for part in parts if parts.count(part) > 1]:
        raise SetupError(f"The list of {things} {value!r} has {twice[0]} twice. Leave one out.")
    return parts


def _narrowed(asked: Request, scanner: str | None, corpus: str | None) -> Request:
    own = {"scanner": scanner, "corpus": corpus}
    typed = {name: own.get(name, value) for name, value in asked.typed.items()}
    return replace(asked, setup=replace(asked.setup, scanner=scanner, corpus=corpus), typed=typed)


def _resumes(asked: Request, value: str, specs: Sequence[str], store: Store) -> list[_Wanted]:
    """Resumes each named run. A pair that is typed too, and has no such run, gets a new one."""
    refs = _split(value, "runs", lambda ref: any(run.name == ref for run in store.runs()))
    found = {ref: _runs_called(ref, store) for ref in refs}
    runs = [*{run.id: run for each in found.values() for run in each}.values()]
    typed = scanner_names(asked.typed["scanner"], asked.rootdir) if "scanner" in asked.typed else []
    if max(len(runs), len(specs), len(typed)) == 1:
        return [(replace(asked, resume=runs[0].id), runs[0])]
    pairs: list[tuple[str, str | None, RunInfo | None]] = []
    for name in typed or dict.fromkeys(run.scanner.name for run in runs):
        own = [run for run in runs if run.scanner.name == name]
        if specs:
            pairs += [(name, it, next((r for r in own if _is_of(r, it)), None)) for it in specs]
        elif own:
            pairs += [(name, None, run) for run in own]
        else:
            raise SetupError(f"{value} names no run of {name}. To make one, add --skillbench=NAME.")
    taken = {run.id for *_, run in pairs if run}
    for ref, each in found.items():
        if taken.isdisjoint(run.id for run in each):
            raise SetupError(
                f"{ref} cannot be resumed, because it is a run of {Pair.of(each[0])}, and the "
                "command does not name that pair, or names another run of it. Leave it out."
            )
    return [
        (replace(_narrowed(asked, name, spec), resume=run.id if run else None), run)
        for name, spec, run in pairs
    ]


def _runs_called(ref: str, store: Store) -> list[RunInfo]:
    """In the order in which they began. ``latest`` is all the runs of the last command."""
    if has_placeholder(ref):
        named = (run for run in reversed(store.runs()) if run.name == Pair.of(run).fill(ref))
        if runs := [*{Pair.of(run): run for run in named}.values()]:
            return runs
    run = open_run(ref, store, needs="the scans that a resume adds to").info
    if ref == LATEST and (first := run.provenance.first_run):
        together = (it for it in reversed(store.runs()) if it.provenance.first_run == first)
        return [*{Pair.of(it): it for it in together}.values()]
    return [run]


def _is_of(run: RunInfo, spec: str) -> bool:
    name, corpus = spec.removesuffix(AS_PUBLISHED), run.corpus
    return name == corpus.name or os.path.realpath(os.path.expanduser(name)) == corpus.location


def _needs_its_pair(asked: Request, store: Store) -> bool:
    """True if a lone run has placeholders, or ``latest`` could be any of several runs."""
    refs = asked.criteria.baseline, asked.subset.retry
    if any(has_placeholder(it) for it in (*refs, asked.name, *asked.reports) if it):
        return True
    return LATEST in refs and any(run.provenance.first_run for run in store.runs()[:1])


def _pair(request: Request, corpora: Corpora) -> Pair:
    setup, fetch = request.setup, request.execution.fetch
    assert setup.corpus is not None
    corpus = corpora.load(setup.corpus, request.rootdir, setup.kinds, fetch=fetch)
    return Pair(scanner_name(request), corpus.info.name)


def _check_distinct(pairs: Sequence[Pair]) -> None:
    if twice := [pair for pair in pairs if pairs.count(pair) > 1]:
        raise SetupError(
            f"Two runs would be of {twice[0]}. Leave one out or, if the corpora differ, give "
            "each its own name in datasets.toml."
        )


def _filled(request: Request, pair: Pair, store: Store) -> Request:
    criteria, retry = request.criteria, request.subset.retry
    if criteria.baseline:
        criteria = criteria.model_copy(update={"baseline": pair.fill(criteria.baseline)})
    if retry == LATEST and not request.resume:
        retry = PairStore(store.path, pair).find(LATEST).id
    return replace(
        request,
        pair=pair,
        criteria=criteria,
        subset=replace(request.subset, retry=retry and pair.fill(retry)),
        name=request.name and pair.fill(request.name),
        typed=pair.settings(request.typed),
    )


def check_budget(benchmarks: Sequence[Benchmark]) -> None:
    """Refuses a budget that cannot be kept. Scanners with no model may run beside priced ones."""
    scanners = [it.scanner.info for it in benchmarks if it.request.execution.budget is not None]
    any_is_priced = any(scanner.priced for scanner in scanners)
    for scanner in scanners:
        if not scanner.priced and (scanner.model_backed or not any_is_priced):
            raise SetupError(
                f"--skillbench-budget cannot be kept, because the cost of {scanner.name}'s scans "
                "cannot be measured. That needs a scanner that reports tokens, and a price in its "
                "profile in scanners.toml."
            )
