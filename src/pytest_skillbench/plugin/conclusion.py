"""Tells pytest how a run ended: JUnit cases that agree with its exit code, and closing lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison import Conclusion
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.analysis.ratchet import why_not_accepted
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, EXIT_STOPPED, EXIT_USAGE
from pytest_skillbench.model.pair import Pair
from pytest_skillbench.model.run import Status, opaque_id
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.plugin.collection import MODULE_ID
from pytest_skillbench.plugin.monitor import RunItems
from pytest_skillbench.plugin.options import typed_arguments
from pytest_skillbench.plugin.outcomes import ItemEnding
from pytest_skillbench.plugin.settings import command, displayed
from pytest_skillbench.reports import next_commands
from pytest_skillbench.reports.leaderboard import leaderboard_summary
from pytest_skillbench.reports.lines import Line, as_lines, wrapped
from pytest_skillbench.reports.saving import Saved, save_runs
from pytest_skillbench.reports.summary import summary
from pytest_skillbench.runs.lifecycle import RunEnd, RunLifecycle
from pytest_skillbench.runs.request import Request
from pytest_skillbench.runs.rescoring import rescore
from pytest_skillbench.runs.rootdir import database_to_name

# These must not see the reports that no test made: they would count, or rerun, them.
# pytest does not promise these names.
_UNINFORMED = (
    "terminalreporter",
    "terminalprogress",
    "terminalprogress-plugin",
    "lfplugin",
    "stepwiseplugin",
    "session",
)
_UPDATE = "--skillbench-update-baseline"
_EMPTY_SHARD = (
    "This shard is empty, because there are more shards than units. Merge it with the others, "
    "which judges the whole."
)


@dataclass
class CommandEnd:
    """How each run of a command ended, and what was written."""

    runs: dict[RunLifecycle, RunEnd]
    saved: Saved

    @classmethod
    def saving(cls, runs: dict[RunLifecycle, RunEnd], reports: Sequence[Path]) -> "CommandEnd":
        """Writes the baselines and the ``reports``, which are as they were typed."""
        judges = [run.benchmark.judge for run, end in runs.items() if end.assessment]
        first = next(iter(runs)).benchmark if runs else None
        saved = save_runs(
            [end.assessment for end in runs.values() if end.assessment],
            reports,
            baselines=[file for run in runs for file in run.benchmark.judge.baseline_files],
            accept_into=[judge.file_to_update for judge in judges],
            rescore=partial(rescore, first.store, first.request.rootdir) if first else None,
        )
        return cls(runs, saved)

    @property
    def assessments(self) -> list[Assessment]:
        return [end.assessment for end in self.runs.values() if end.assessment]

    @property
    def exit_code(self) -> int:
        highest = max(end.exit_code for end in self.runs.values())
        return highest or (EXIT_USAGE if self.saved.problems else EXIT_PASSED)


def report_the_rest(config: pytest.Config, items: RunItems, end: RunEnd) -> list[pytest.TestReport]:
    """Gives JUnit a case for each gate, and for each planned scan that no test reported.

    Returns the reports of what failed the run as a whole.
    """
    plugins = config.pluginmanager
    others = [
        plugin
        for name, plugin in plugins.list_name_plugin()
        if plugin and (name in _UNINFORMED or name.startswith("skillbench-"))
    ]
    log = plugins.subset_hook_caller("pytest_runtest_logreport", others)

    def report(
        node_id: str, ending: ItemEnding, properties: list[tuple[str, object]]
    ) -> pytest.TestReport:
        call = ending.report(node_id)
        teardown = ItemEnding(None, "passed").report(node_id, user_properties=properties)
        teardown.when = "teardown"
        log(report=call)
        log(report=teardown)
        return call

    failed, rules, failures = items.saw_failure, items.rules, []
    assessment = end.assessment
    if assessment and config.getoption("xmlpath", None):
        nodes = {
            (opaque_id(unit_id), repeat): it for (unit_id, repeat), it in items.node_ids.items()
        }
        for row in assessment.run.all_rows:
            node_id = nodes.get((opaque_id(row.unit.id), row.repeat))
            if node_id in items.unreported:
                ending = rules.ending(row.unit.label, row.result)
                failed |= report(
                    node_id, ending, rules.properties(row.unit.label, row.result)
                ).failed
    for name, ending in _run_endings(end, items.names.prefix, failed):
        call = report(printable(f"{MODULE_ID}::{name}"), ending, [])
        if call.failed:
            failures.append(call)
    return failures


def _run_endings(end: RunEnd, prefix: str, failed: bool) -> Iterator[tuple[str, ItemEnding]]:
    assessment, whole = end.assessment, f"run[{prefix[:-1]}]" if prefix else "run"
    for gate in assessment.gates if assessment else ():
        failed |= not gate.passed
        yield (
            f"gate[{prefix}{gate.gate}]",
            ItemEnding(None, "passed" if gate.passed else "failed", gate.detail),
        )
    if end.exit_code == EXIT_STOPPED or not assessment:
        reason = assessment.run.info.ending.stop_reason if assessment else end.problems[0]
        yield whole, ItemEnding(None, "failed", displayed(f"stopped before the end: {reason}"))
    elif end.exit_code == EXIT_FAILED and assessment and not failed:
        yield whole, ItemEnding(None, "failed", displayed(" ".join(assessment.objections)))


def closing_lines(config: pytest.Config, end: CommandEnd, width: int) -> list[Line]:
    """One run's summary or the table of several, where they are kept, and what to do next."""
    lines, assessments = [], end.assessments
    requests = [run.benchmark.request for run in end.runs]
    infos = [it.run.info for it in assessments]
    if assessments:
        database = requests[0].database
        lines = [*_summary_lines(config, assessments, database, width), Line("")]
        if len(end.runs) == 1:
            lines.append(Line(printable(f"Run {infos[0].id} is in {_short(database, config)}")))
        else:
            lines.append(Line(printable(f"The runs are in {_short(database, config)}:")))
            lines += [Line(printable(f"  {it.id}  {Pair.of(it)}")) for it in infos]
        lines += map(Line, end.saved.lines())
    if not (end.saved.problems or any(it.criteria.update_baseline for it in infos)):
        lines += _ratchet_lines(config, end)
    if any(it.status is Status.INTERRUPTED and not it.ending.voided for it in infos):
        lines.append(Line("To continue, with every finished scan kept:", "bold"))
        lines.append(Line(printable(f"  {_continuation(config, end)}")))
    elif any(it.ending.voided for it in infos):
        lines.append(Line("Once the scanner is as you want it, run again:", "bold"))
        lines.append(Line(printable(f"  {command(_naming_all(config, requests))}")))
    stored = "The run is" if len(infos) == 1 else "The runs are"
    stored += f" stored: skillbench report {' '.join(it.id for it in infos)}"
    problems = [
        f"{request.pair}: {problem}" if len(requests) > 1 else problem
        for request, its_end in zip(requests, end.runs.values(), strict=True)
        for problem in its_end.problems
    ]
    for problem in (*problems, *(f"{it} {stored}" for it in end.saved.problems)):
        lines += wrapped(displayed(problem), width, "red")
    return lines


def _summary_lines(
    config: pytest.Config, assessments: Sequence[Assessment], database: Path, width: int
) -> list[Line]:
    db, verbose = database_to_name(database), config.get_verbosity() > 0
    if not (shown := [it for it in assessments if it.planned_scans]):
        return wrapped(_EMPTY_SHARD, width, "bold")
    if len(shown) == 1:
        return as_lines(summary(shown[0], db=db, verbose=verbose), width)
    return as_lines(leaderboard_summary(leaderboard(shown), db=db, verbose=verbose), width)


def _ratchet_lines(config: pytest.Config, end: CommandEnd) -> list[Line]:
    if len(end.runs) == 1:
        return [line for it in end.assessments for line in _lock_in(config, it, end.saved)]
    # Only the run that gained: this command again would accept the other runs' losses too.
    lines = []
    for it in end.assessments:
        info, base = it.run.info, it.baseline
        has_gained = base and base.scorecard and _lock_in(config, it, Saved())
        if has_gained and not why_not_accepted(it.run, base):
            db = database_to_name(next(iter(end.runs)).benchmark.request.database)
            accept = next_commands.command("report", info.id, "--update-baseline", db=db)
            lines.append(Line(printable(f"To lock in the gain of {Pair.of(info)}:"), "bold"))
            lines.append(Line(printable(f"  {accept}")))
    return lines


def _lock_in(config: pytest.Config, assessment: Assessment, saved: Saved) -> list[Line]:
    run, base, comparison = assessment.run, assessment.baseline, assessment.comparison
    if not base or not comparison or comparison.conclusion is not Conclusion.BETTER:
        return []
    is_locked_in = any(saved.notes[path] is None for path in saved.baselines)
    if is_locked_in or comparison.rivals or run.info.scope.shard or base.info.provenance.base_ref:
        return []
    fixed = f"This run fixed {counted(len(comparison.fixed), 'unit')}. " * bool(comparison.fixed)
    if why_not_accepted(run, base):
        then = f", with {_UPDATE}" if base.scorecard else ""
        return [Line(f"{fixed}To lock the gain in, scan all the baseline's units{then}.", "bold")]
    if not base.scorecard:
        advice = f"--skillbench-baseline={run.info.id}"
        return [Line(f"{fixed}To lock the gain in, from now on use {advice}", "bold")]
    # Another run would be paid for again, and a noisy scanner would answer differently.
    again = (
        []
        if run.info.scanner.reusable and not run.info.provenance.fresh
        else [_resume(run.info.id)]
    )
    arguments = [*_without_resume(config), *again, _UPDATE]
    return [
        Line(f"{fixed}To lock the gain in:", "bold"),
        Line(printable(f"  {command(arguments)}")),
    ]


def _resume(run_id: str) -> str:
    return f"--skillbench-resume={run_id}"


def _continuation(config: pytest.Config, end: CommandEnd) -> str:
    arguments = _without_resume(config)
    infos = [it.run.info for it in end.assessments if not it.run.info.ending.voided]
    if len(infos) < len(end.runs):  # the others get new runs
        arguments = _naming_all(config, [run.benchmark.request for run in end.runs])
    if config.getoption("maxfail"):  # a resume tries failed units again, and would stop on one
        arguments.append("--maxfail=0")
    return command([*arguments, _resume(",".join(it.id for it in infos))])


def _naming_all(config: pytest.Config, requests: Sequence[Request]) -> list[str]:
    """The arguments, with the corpora and scanners that resumed runs or the ini file named."""
    arguments = _without_resume(config)
    corpora = ",".join(dict.fromkeys(it.setup.corpus or "" for it in requests))
    scanners = ",".join(dict.fromkeys(it.setup.scanner or "" for it in requests))
    if config.option.skillbench is None:
        arguments.append(f"--skillbench={corpora}")
    if config.option.skillbench_scanner is None and (requests[0].resume or "," in scanners):
        arguments.append(f"--skillbench-scanner={scanners}")
    return arguments


def _without_resume(config: pytest.Config) -> list[str]:
    arguments = typed_arguments(config)
    if "--skillbench-resume" in arguments:
        at = arguments.index("--skillbench-resume")
        del arguments[at : at + 2]
    return [argument for argument in arguments if not argument.startswith("--skillbench-resume=")]


def _short(path: Path, config: pytest.Config) -> Path:
    here = config.invocation_params.dir
    return path.relative_to(here) if path.is_relative_to(here) else path
