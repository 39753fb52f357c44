"""Checks speed, cost and isolation, from the stored runs on a corpus."""

import os
from collections.abc import Callable, Sequence

from pytest_skillbench.analysis.spending import spending
from pytest_skillbench.audit.checks import Check, all_hold, judged, with_examples
from pytest_skillbench.model.run import Run, RunInfo
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.secrets import MIN_SECRET_LENGTH, is_plain_words, is_secret_name
from pytest_skillbench.model.text import counted, dollars, storable
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.store.database import Store

MAX_WASTED_SHARE = 0.15
_NO_RUNS = "No stored run has scanned this corpus."

_Observation = tuple[bool | None, str]


def history_checks(corpus: Corpus, digest: str, store: Store) -> list[Check]:
    runs = [
        run
        for run in store.runs()
        if run.corpus.location == corpus.info.location or run.corpus_digest == digest
        if run.scanner.adapter != "predictions"  # those scans were made somewhere else
    ]
    return [
        *latest_run_checks(_latest_of_each_scanner(runs, store), len(corpus.units)),
        uploads(runs, corpus.allow_upload),
        _secrets(runs, store),
    ]


def _latest_of_each_scanner(runs: Sequence[RunInfo], store: Store) -> list[Run]:
    """Each scanner's newest run that made scans, and did not only reuse them."""
    if not runs:
        return []
    scanned = store.runs_that_scanned()
    latest = {run.scanner.name: run for run in reversed(runs) if run.id in scanned}
    return [store.load(latest[name].id) for name in sorted(latest)]


def latest_run_checks(runs: Sequence[Run], corpus_units: int) -> list[Check]:
    """Checks speed, cost, blinding, user and network, given each scanner's newest run."""
    tests: dict[str, Callable[[Run], _Observation]] = {
        "speed": lambda run: _speed(run, corpus_units),
        "cost": lambda run: _cost(run, corpus_units),
        "blind": lambda run: (
            run.info.experiment.blind,
            "blind" if run.info.experiment.blind else "unblinded",
        ),
        "not-root": _not_root,
        "network": _network,
    }
    return [
        _check(check_id, [(run.info, test(run)) for run in runs])
        for check_id, test in tests.items()
    ]


def uploads(runs: Sequence[RunInfo], allow_upload: bool) -> Check:
    """Checks where every run sent content. A later run does not take an upload back."""
    distinct = {(run.scanner.name, _upload(run, allow_upload)): run for run in reversed(runs)}
    return _check("uploads", [(run, seen) for (_, seen), run in distinct.items()])


def _secrets(runs: Sequence[RunInfo], store: Store) -> Check:
    values = {
        name: storable(value.strip())
        for name, value in sorted(os.environ.items())
        if is_secret_name(name)
        and len(value.strip()) >= MIN_SECRET_LENGTH
        and not is_plain_words(value.strip())  # findings may hold such a word by chance
    }
    if not runs:
        return judged("secrets", None, _NO_RUNS)
    if not values:
        return judged("secrets", None, "No secret is set in this environment to search for.")
    if found := store.find_texts([run.id for run in runs], values):
        text = "Replace these and remove the runs, which hold their values"
        return judged("secrets", False, with_examples(text, found))
    text = f"Searched {counted(len(runs), 'run')} for the present values of"
    return judged("secrets", True, with_examples(text, list(values)))


def _check(check_id: str, observed: Sequence[tuple[RunInfo, _Observation]]) -> Check:
    evidence = [f"{run.scanner.name}, run {run.id}: {text}." for run, (_, text) in observed]
    holds = all_hold(holds for _, (holds, _) in observed)
    return judged(check_id, holds, *(evidence or [_NO_RUNS]))


def _speed(run: Run, corpus_units: int) -> _Observation:
    timeouts = sum(row.result.outcome is Outcome.TIMEOUT for row in run.all_rows)
    timing = spending(run).timing
    text = counted(timeouts, "timeout")
    if timing is None:
        return False if timeouts else None, f"{text}, and no scored scan was timed"
    return not timeouts, (
        f"{text}; median {timing.median:.3g} s, longest {timing.longest:.3g} s; about"
        f" {timing.mean * corpus_units:,.1f} s for the whole corpus on one worker"
    )


def _cost(run: Run, corpus_units: int) -> _Observation:
    scanner, spent = run.info.scanner, spending(run).cost
    if not spent.at_least:
        if not scanner.is_free:
            return None, "no cost was recorded"
        return True, "it calls no model, so it costs nothing"
    paid = [
        (row.result.outcome, row.effort.cost)
        for row in run.rows
        if not row.reused and row.effort and row.effort.cost is not None
    ]
    wasted = 1 - sum(cost for it, cost in paid if it is Outcome.SCORED) / spent.at_least
    whole = spent.at_least / max(len(paid), 1) * corpus_units
    text = f"{dollars(spent.at_least)}, {wasted:.0%} of it for no verdict"
    text += f"; about {dollars(whole)} for all"
    if spent.unknown_scans:
        return None, f"at least {text}; {counted(spent.unknown_scans, 'scan')} had no price"
    return wasted <= MAX_WASTED_SHARE, text


def _not_root(run: Run) -> _Observation:
    if run.info.scanner.sandboxed:
        return True, "in the sandbox, where a scanner is never root"
    if run.info.provenance.as_root is None:
        return None, "its user was not recorded"
    return (
        not run.info.provenance.as_root,
        "as root" if run.info.provenance.as_root else "as an ordinary user",
    )


def _network(run: Run) -> _Observation:
    if run.info.scanner.sandboxed:
        exception = " but the gateway to its model" if run.info.scanner.model_backed else ""
        return True, f"in the sandbox, with no network{exception}"
    if run.info.provenance.loopback_only:
        return True, "its host had no network interface but loopback"
    claim = f"what it says it contacts: {run.info.scanner.network}"
    return None, f"not known without --skillbench-sandbox; {claim}"


def _upload(run: RunInfo, allowed: bool) -> _Observation:
    if host := run.scanner.uploads_to:
        return allowed, f"sent to {host}, which the dataset {'allows' if allowed else 'forbids'}"
    if run.scanner.model_backed or run.scanner.network == "unknown":
        return None, "its profile does not say where content goes"
    return True, "by its settings, it sends no content"
