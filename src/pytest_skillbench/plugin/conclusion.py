"""Tells pytest how a run ended: JUnit cases that agree with its exit code, and closing lines."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison import Conclusion
from pytest_skillbench.analysis.ratchet import why_not_accepted
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_STOPPED
from pytest_skillbench.model.run import Status, opaque_id
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.plugin.collection import MODULE_ID
from pytest_skillbench.plugin.monitor import RunItems
from pytest_skillbench.plugin.options import typed_arguments
from pytest_skillbench.plugin.outcomes import ItemEnding
from pytest_skillbench.plugin.settings import command, displayed
from pytest_skillbench.reports.lines import Line, as_lines, wrapped
from pytest_skillbench.reports.summary import summary
from pytest_skillbench.runs.lifecycle import RunEnd
from pytest_skillbench.runs.request import Request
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


def closing_lines(config: pytest.Config, request: Request, end: RunEnd, width: int) -> list[Line]:
    lines = []
    if assessment := end.assessment:
        info = assessment.run.info
        if assessment.run.all_rows:
            db, verbose = database_to_name(request.database), config.get_verbosity() > 0
            lines = as_lines(summary(assessment, db=db, verbose=verbose), width)
        else:
            lines = wrapped(_EMPTY_SHARD, width, "bold")
        lines.append(Line(""))
        lines.append(Line(printable(f"Run {info.id} is in {_short(request.database, config)}")))
        lines += map(Line, end.saved.lines())
        if not (end.problems or info.criteria.update_baseline):
            lines += _ratchet_lines(config, assessment, end)
        if info.ending.voided:
            lines.append(Line("Once the scanner is as you want it, run again:", "bold"))
            lines.append(Line(printable(f"  {_repetition(config, request)}")))
        elif info.status is Status.INTERRUPTED:
            lines.append(Line("To continue, with every finished scan kept:", "bold"))
            lines.append(Line(printable(f"  {_continuation(config, info.id)}")))
    for problem in end.problems:
        lines += wrapped(displayed(problem), width, "red")
    return lines


def _ratchet_lines(config: pytest.Config, assessment: Assessment, end: RunEnd) -> list[Line]:
    run, base, comparison = assessment.run, assessment.baseline, assessment.comparison
    if not base or not comparison or comparison.conclusion is not Conclusion.BETTER:
        return []
    is_locked_in = any(end.saved.notes[path] is None for path in end.saved.baselines)
    if is_locked_in or comparison.rivals or run.info.scope.shard:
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


def _continuation(config: pytest.Config, run_id: str) -> str:
    arguments = _without_resume(config)
    if config.getoption("maxfail"):  # a resume tries failed units again, and would stop on one
        arguments.append("--maxfail=0")
    return command([*arguments, _resume(run_id)])


def _repetition(config: pytest.Config, request: Request) -> str:
    arguments = _without_resume(config)
    if config.option.skillbench is None:  # the resumed run named them
        setup = request.setup
        arguments += [f"--skillbench={setup.corpus}", f"--skillbench-scanner={setup.scanner}"]
    return command(arguments)


def _without_resume(config: pytest.Config) -> list[str]:
    arguments = typed_arguments(config)
    if "--skillbench-resume" in arguments:
        at = arguments.index("--skillbench-resume")
        del arguments[at : at + 2]
    return [argument for argument in arguments if not argument.startswith("--skillbench-resume=")]


def _short(path: Path, config: pytest.Config) -> Path:
    here = config.invocation_params.dir
    return path.relative_to(here) if path.is_relative_to(here) else path
