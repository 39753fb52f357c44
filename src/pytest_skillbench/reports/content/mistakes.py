"""The wrong and unscored units, and what they have in common."""

from collections.abc import Iterator, Mapping

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.patterns import Pattern
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row
from pytest_skillbench.model.scan import Failed, Scored
from pytest_skillbench.model.text import shortened
from pytest_skillbench.reports.document import Block, Case, Cases, Table
from pytest_skillbench.reports.wording import no_rule
from pytest_skillbench.store.reader import Quotes

_PATTERNS_SHOWN = 6
_MAX_QUOTE = 500


def common_patterns(assessment: Assessment, found: Mapping[Cell, list[Pattern]]) -> Iterator[Block]:
    whole = assessment.whole
    for cell, total, name in ((Cell.FN, whole.fn, "Misses"), (Cell.FP, whole.fp, "False alarms")):
        recurring = [each for each in found[cell] if each.counts[cell] > 1] or found[cell]
        rows = [
            (
                _described(each, assessment),
                _share(each.counts[cell], total),
                _share(each.counts[Cell.TP], whole.tp),
                _share(each.counts[Cell.TN], whole.tn),
            )
            for each in recurring[:_PATTERNS_SHOWN]
        ]
        if rows:
            header = ("Pattern", name, "Catches", "Cleared")
            yield Table(f"Among {name.lower()} ({total:,})", header, rows, wide=True)


def _described(pattern: Pattern, assessment: Assessment) -> str:
    match pattern.kind:
        case "facets":
            return pattern.name
        case "family":  # its id is a digest, which tells a reader less than one of its units
            units = (row.unit for row in assessment.run.rows)
            return f"Family of {next(unit.id for unit in units if unit.family == pattern.name)}"
        case "rule":
            return f"Rule {pattern.name}"
        case "no_rule":
            return no_rule(pattern.name)
        case "suspicious":
            return "Called suspicious"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if count else "0"


def cases(assessment: Assessment, quotes: Quotes | None) -> Iterator[Block]:
    unscored = [row for row in assessment.run.rows if not isinstance(row.result, Scored)]
    listed = [
        *(("missed", row) for row in assessment.misses),
        *(("false alarm", row) for row in assessment.false_alarms),
        *sorted(((row.result.outcome.value, row) for row in unscored), key=lambda each: each[0]),
    ]
    if listed:
        yield Cases([_case(result, row, assessment, quotes) for result, row in listed])


def _case(result: str, row: Row, assessment: Assessment, quotes: Quotes | None) -> Case:
    unit = row.unit
    details = [
        (name, ", ".join(vs))
        for name, vs in unit.facets.items()
        if len(assessment.facets.get(name, ())) > 1
    ]
    if assessment.run.info.repeats > 1:
        details.append(("Repeat", str(row.repeat)))
    if isinstance(row.result, Scored):
        score = "" if row.result.score is None else f", score {row.result.score:g}"
        answer = f"{row.result.verdict}{score}"
        if row.result.caveats:
            details.append(("Caveats", ", ".join(row.result.caveats)))
    else:
        answer = row.result.reason
    if quotes is not None:
        details += [(name, shortened(text, _MAX_QUOTE)) for name, text in _quoted(row, quotes)]
    return Case(unit.id, unit.label.value, result, answer, row.rules, details)


def _quoted(row: Row, quotes: Quotes) -> Iterator[tuple[str, str]]:
    if isinstance(row.result, Failed):
        yield "Message", row.result.message
    for finding in quotes.get(row.scan_id or "", ()):
        place = ":".join(str(part) for part in (finding.file, finding.line) if part is not None)
        parts = (finding.severity, place, finding.message)
        yield finding.rule or "Finding", " ".join(filter(None, parts))
