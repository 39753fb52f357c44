"""The commands that the summary suggests, each of which can be pasted as it is."""

import shlex
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.model.run import RunInfo, is_opaque
from pytest_skillbench.model.scan import Outcome, Scored
from pytest_skillbench.reports.document import Fact


def command(*words: str, db: Path | None) -> str:
    return shlex.join(["skillbench", *words, *([f"--db={db}"] if db else [])])


def unit_command(name: str, unit_id: str, *options: str, db: Path | None) -> str:
    if unit_id.startswith("-"):  # it would be taken for an option
        return f"{command(name, *options, db=db)} -- {shlex.quote(unit_id)}"
    return command(name, unit_id, *options, db=db)


def next_commands(shown: Assessment, db: Path | None) -> list[Fact]:
    """What each is for, and the command."""
    looks = (Fact(name, text, verbatim=True) for name, text in _closer_looks(shown, db))
    return [*compare_in_full(shown, db), *looks]


def compare_in_full(shown: Assessment, db: Path | None) -> Iterator[Fact]:
    if shown.comparison and shown.baseline:
        file, here = shown.baseline.scorecard, Path.cwd()
        if file and file.is_relative_to(here):
            file = file.relative_to(here)
        runs = str(file or shown.baseline.info.id), shown.run.info.id
        yield Fact("In full", command("compare", *runs, db=db), verbatim=True)


def _closer_looks(shown: Assessment, db: Path | None) -> Iterator[tuple[str, str]]:
    info = shown.run.info
    if info.ending.voided or info.status.unfinished:  # the next step is to run it again
        return
    options = [f"--run={info.id}", *["--holdout"] * shown.names_holdout]
    if unit_id := next(filterfalse(is_opaque, _worth_a_look(shown)), None):
        yield "See why", unit_command("show", unit_id, *options, db=db)
    if len({row.unit.id for row in shown.misses if row.unit.digest}) > 1:
        yield "Group misses", command("clusters", *options, *_policy_options(info), db=db)
    if shown.unlabelled and shown.unlabelled.whole.fp:
        yield "Review", command("query", "queue", *options, *_policy_options(info), db=db)
    if shown.corrected:
        yield "As published", command("report", info.id, "--published", db=db)


def _policy_options(info: RunInfo) -> Iterator[str]:
    if info.policy.positive != "malicious":
        yield f"--positive={info.policy.positive}"
    if info.policy.threshold is not None:
        yield f"--threshold={info.policy.threshold!r}"


def _worth_a_look(shown: Assessment) -> Iterator[str]:
    """The most pressing first."""
    if shown.comparison and not shown.comparison.rivals:
        yield from (change.id for change in shown.comparison.regressed)
        yield from (change.id for change in shown.comparison.regressed_variants)
    yield from shown.robustness.flipped if shown.robustness else ()
    yield from (row.unit.id for row in shown.false_alarms)
    yield from (
        row.unit.id
        for row in shown.run.original_rows
        if not isinstance(row.result, Scored) and row.result.outcome is not Outcome.NOT_SCANNED
    )
    yield from (row.unit.id for row in shown.misses)
