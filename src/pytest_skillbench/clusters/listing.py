"""Describes the clusters of a run's mistakes. It quotes the units, so it goes in no report."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.analysis.rules import Rescoring, rule_effects
from pytest_skillbench.clusters.grouping import AlarmCluster, Clusters, MissCluster, SharedTrait
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import (
    abridged,
    and_more,
    counted,
    first_few,
    printable,
    shortened,
)
from pytest_skillbench.model.unit import Label, is_held_out
from pytest_skillbench.reports.document import Code, Document, Fact, Item, Paragraph, Section, facts
from pytest_skillbench.reports.mistakes import effect_of
from pytest_skillbench.reports.next_commands import unit_command
from pytest_skillbench.scanners.rescoring import NOT_DECLARED

CLUSTERS_SHOWN = 10
_EXAMPLES_SHOWN = 3
_MAX_QUOTE = 300


def held_out_note(units: int) -> str:
    return f"Held-out units are not named ({units:,} in this run). --holdout names them too."


def effects_note(run: Run, rescoring: Rescoring) -> str | None:
    """Why the effects of the run's rules, or some of them, are unknown or only estimates."""
    name = run.info.scanner.name
    if rescoring.unknown:
        return rescoring.unknown
    if None in rule_effects(run, rescoring).values():
        what = "verdict" if run.info.policy.threshold is None else "score"
        return f"A rule's effect is unknown where {name}'s reports do not show the new {what}."
    if rescoring.estimate:
        return f"These are estimates. Every verdict of {name} fits them, but {NOT_DECLARED}."
    return None


def clusters_document(found: Clusters, db: Path | None, *, in_full: bool = False) -> Document:
    """The misses, then the false alarms. Long lists are cut short unless ``in_full``."""
    return _Listing(found, in_full).document(db)


class _Listing:
    def __init__(self, found: Clusters, in_full: bool) -> None:
        self._found = found
        self._clusters = sys.maxsize if in_full else CLUSTERS_SHOWN
        self._examples = sys.maxsize if in_full else _EXAMPLES_SHOWN
        labels = {found.units[unit_id].label for unit_id in found.negatives}
        self._benign = "benign or suspicious" if Label.SUSPICIOUS in labels else "benign"

    def document(self, db: Path | None) -> Document:
        info = self._found.run.info
        return Document(
            f"Run {info.id}: {info.scanner.name} on {info.corpus.name}",
            notices=[*self._notices()],
            sections=[*self._misses(), *self._false_alarms(), *self._next_command(db)],
        )

    def _next_command(self, db: Path | None) -> Iterator[Section]:
        found = self._found
        ids = [cluster.new[0] for cluster in found.miss_clusters]
        ids += [cluster.new[0] for cluster in found.alarm_clusters]
        if unit_id := next(iter([*ids, *found.misses, *found.false_alarms]), None):
            options = [f"--run={found.run.info.id}"]
            if is_held_out(found.units[unit_id].facets):
                options.append("--holdout")
            show = unit_command("show", unit_id, *options, db=db)
            yield Section("", facts(Fact("Next:", show, verbatim=True)))

    def _notices(self) -> Iterator[str]:
        found = self._found
        if found.held_out:
            yield (
                f"Left out, unread: {counted(found.held_out, 'held-out unit')}. --holdout brings "
                "them in, but a rule written from them can no longer be tested on them."
            )
        if found.corpus_problem:
            yield found.corpus_problem
        elif found.unread:
            ids = first_few(sorted(found.unread), self._examples)
            yield (
                f"The text of {counted(len(found.unread), 'unit')} is not used, since it has "
                f"changed, has gone or cannot be read: {ids}"
            )
        if found.miss_clusters and not set(found.negatives) - set(found.unread):
            yield "No benign unit could be read, so a cluster may be text that any skill has."
        if found.miss_clusters or found.alarm_clusters:
            yield "What follows a | is sample text. It may be hostile: run none of it."

    def _misses(self) -> Iterator[Section]:
        found, clusters = self._found, self._found.miss_clusters
        title = f"{_misses(len(found.misses))} in {self._families(found.misses)}"
        if unread := found.unread.keys() & found.misses:
            title += f", {len(unread):,} of them not read"
        yield Section(title if found.misses else "No misses.", [])
        for number, cluster in enumerate(clusters[: self._clusters], 1):
            yield Section("", [self._miss_cluster(number, cluster)])
        yield from self._more(clusters)
        explained = unread.union(*(cluster.new for cluster in clusters))
        if rest := [unit_id for unit_id in found.misses if unit_id not in explained]:
            yield Section(f"{_misses(len(rest))} in no cluster", facts(self._ids("", rest)))

    def _miss_cluster(self, number: int, cluster: MissCluster) -> Item:
        lead, found = cluster.lead, self._found
        title = f"{_misses(len(lead.misses))} in {self._families(lead.misses)}"
        if len(cluster.new) < len(lead.misses):
            title += f", {len(cluster.new):,} of them new"
        negatives_read = len(found.negatives) - len(found.unread.keys() & found.negatives)
        title += f"; in {len(lead.benign):,} of {negatives_read:,} {self._benign} units"
        lines = [_quote(lead.kind, lead.text)]
        if seen := found.occurrences.get(lead.trait):
            encoded = "in base64" if seen.encoded else ""
            lines.append(_place(f"as in {seen.unit_id}", seen.file, seen.line, encoded))
            if seen.text and seen.text != lead.text:
                lines.append(_quote(" ", seen.text))
        lines += [
            _quote(f"also {other.kind}{_other_counts(other, lead)}", other.text)
            for other in cluster.companions
            if not seen or other.text != seen.text
        ]
        units = facts(self._ids("missed:", cluster.new), self._ids("would hit:", lead.benign))
        return Item(f"{number}.", title, [Code(lines), *units])

    def _false_alarms(self) -> Iterator[Section]:
        alarms, clusters = self._found.false_alarms, self._found.alarm_clusters
        title = f"{counted(len(alarms), 'false alarm')} in {self._families(alarms)}"
        yield Section(title if alarms else "No false alarms.", [])
        shown = clusters[: self._clusters]
        for number, cluster in enumerate(shown, 1):
            yield Section("", [self._alarm_cluster(number, cluster)])
        yield from self._more(clusters)
        explained = {unit_id for cluster in clusters for unit_id in cluster.new}
        if rest := [unit_id for unit_id in alarms if unit_id not in explained]:
            title = f"{counted(len(rest), 'false alarm')} with no finding"
            yield Section(title, facts(self._ids("", rest)))
        if shown and (note := effects_note(self._found.run, self._found.rescoring)):
            yield Section("", [Paragraph(note)])

    def _alarm_cluster(self, number: int, cluster: AlarmCluster) -> Item:
        alarms = cluster.false_alarms
        title = f"{cluster.rule or 'Findings with no rule'}: {counted(len(alarms), 'false alarm')}"
        title += f" in {self._families(alarms)}"
        if len(cluster.new) < len(alarms):
            title += f", {len(cluster.new):,} of them new"
        cost = "The effect of this rule is unknown."
        if effect := cluster.effect:
            cost = f"Without this rule: {effect_of(effect, self._found.rescoring)}."
        lines = []
        for line in cluster.lines[: self._examples]:
            where, alike = line.example, None
            if line.false_alarms > 1 or line.catches:
                alarmed = counted(line.false_alarms, "false alarm")
                alike = f"(this line: {alarmed}, {counted(line.catches, 'catch')})"
            lines.append(_place(where.unit_id, where.file, where.line, where.severity, alike))
            if line.text:
                lines.append(_quote(" ", line.text))
        lines += and_more(len(cluster.lines) - self._examples)
        return Item(f"{number}.", title, [Paragraph(cost), Code(lines)])

    def _more(self, clusters: Sequence[MissCluster | AlarmCluster]) -> Iterator[Section]:
        if rest := clusters[self._clusters :]:
            units = counted(sum(len(cluster.new) for cluster in rest), "unit")
            more = f"And {counted(len(rest), 'smaller cluster')}, of {units}. --all shows them."
            yield Section("", [Paragraph(more)])

    def _ids(self, name: str, ids: Sequence[str]) -> Fact:
        return Fact(name, abridged(ids, self._examples))

    def _families(self, ids: Sequence[str]) -> str:
        count = self._found.families(ids)
        return "1 family" if count == 1 else f"{count:,} families"


def _quote(lead: str, text: bytes) -> str:
    """Sample text after a bar. Nothing of ours follows it, so it can be copied into a rule."""
    quoted = shortened(text[: 4 * _MAX_QUOTE].decode(errors="surrogateescape"), _MAX_QUOTE)
    return f"{lead} | {quoted}"


def _place(unit: str, file: str | None, line: int | None, *more: str | None) -> str:
    place = ":".join(str(part) for part in (file, line) if part)
    return "  ".join(shortened(printable(it), _MAX_QUOTE) for it in (unit, place, *more) if it)


def _other_counts(other: SharedTrait, lead: SharedTrait) -> str:
    if (len(other.misses), len(other.benign)) == (len(lead.misses), len(lead.benign)):
        return ""
    return f" ({_misses(len(other.misses))}, {len(other.benign):,} benign)"


def _misses(count: int) -> str:
    return "1 miss" if count == 1 else f"{count:,} misses"
