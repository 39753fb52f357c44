"""Corrections and the holdout, in words and tables that the summary and the reports share."""

from collections.abc import Iterator

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.holdout import Holdout
from pytest_skillbench.model.run import is_opaque
from pytest_skillbench.model.text import counted
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.document import Block, Paragraph, ReportTable
from pytest_skillbench.reports.wording import METRIC_NAMES, capital, figure

_PART_METRICS = {"recall": "recall", "fpr": "FPR"}


def part_table(holdout: Holdout, repeats: int) -> list[list[str]]:
    """Each part's rates with their intervals, below a header."""
    parts = {"dev": holdout.dev, "holdout": holdout.held_out}
    metrics = [it for it in _PART_METRICS if any(part.in_scope(it) for part in parts.values())]
    lost = any(part.unscored for part in parts.values())
    table = [["part", "scored" if lost else "units", *(_PART_METRICS[it] for it in metrics)]]
    for name, part in parts.items():
        size = f"{part.planned // repeats:,}"
        if lost:
            size = f"{part.planned - part.unscored:,}/{part.planned:,}"
        table.append([name, size, *(wording.with_interval(part.rate(it)) for it in metrics)])
    return table


def holdout_section(assessment: Assessment) -> Iterator[Block]:
    if not (holdout := assessment.holdout):
        return
    text = "Whole families are held out, to show whether work on the other units carries over."
    if not assessment.names_holdout:
        text += " This report's lists, patterns and advice leave them out. --holdout puts them in."
    yield Paragraph(text)
    header, *rows = part_table(holdout, assessment.run.info.experiment.repeats)
    yield ReportTable("", [*map(capital, header)], rows, note="With 95% intervals.")


def corrections_section(assessment: Assessment) -> Iterator[Block]:
    if not (corrected := assessment.corrected):
        return
    published = corrected.published
    with_worst = published.unscored > 0
    rows = [
        [capital(METRIC_NAMES[metric]), figure(assessment.rates[metric].value), figure(rate.value)]
        + [figure(rate.worst)] * with_worst
        for metric in filter(published.in_scope, METRIC_NAMES)
        for rate in [published.rate(metric)]
    ]
    header = ["Metric", "Corrected", "Published"] + ["Published, worst case"] * with_worst
    note = "skillbench report --published gives the whole report on the published labels."
    if corrected.excluded:
        note += f" {wording.how_to_scan_excluded(assessment.run.info)}."
    yield ReportTable("", header, rows, note=note)
    every = assessment.run.info.corpus.corrections
    listed = [
        (it.id, it.published.value, it.label.value if it.label else "excluded", it.reason)
        for it in every
        if not is_opaque(it.id)
    ]
    unlisted = f"Held out, and so not listed: {counted(len(every) - len(listed), 'correction')}."
    if listed:
        header = ["Unit", "Published", "Corrected", "Reason"]
        yield ReportTable("Each correction", header, listed, len(header), folded=len(listed) > 10)
    if len(listed) < len(every):
        yield Paragraph(unlisted)
