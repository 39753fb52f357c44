"""Words the clusters of a run's mistakes. They quote the units, so they go to no report."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.clusters.grouping import AlarmCluster, Clusters, MissCluster, SharedTrait
from pytest_skillbench.model.text import abridged, counted, first_few, printable, shortened
from pytest_skillbench.model.unit import Label, is_held_out
from pytest_skillbench.reports.lines import Line, packed, wrapped
from pytest_skillbench.reports.next_commands import unit_command

CLUSTERS_SHOWN = 10
SOLE_IS_AN_ESTIMATE = (
    "An estimate is marked where this run does not show that the highest severity alone decides a "
    "verdict. To be sure, switch the rule off and compare the two runs."
)
_EXAMPLES_SHOWN = 3
_MAX_QUOTE = 300
_INDENT = " " * 4


def held_out_note(units: int) -> str:
    return f"Held-out units are not named ({units:,} in this run). --holdout names them too."


def cluster_lines(
    found: Clusters, width: int, db: Path | None, *, in_full: bool = False
) -> list[Line]:
    return list(_Listing(found, width, in_full).lines(db))


class _Listing:
    def __init__(self, found: Clusters, width: int, in_full: bool) -> None:
        self._found, self._width = found, width
        self._clusters = sys.maxsize if in_full else CLUSTERS_SHOWN
        self._examples = sys.maxsize if in_full else _EXAMPLES_SHOWN
        labels = {found.units[unit_id].label for unit_id in found.negatives}
        self._benign = "benign or suspicious" if Label.SUSPICIOUS in labels else "benign"

    def lines(self, db: Path | None) -> Iterator[Line]:
        found, info = self._found, self._found.run.info
        yield from self._text(f"Run {info.id}: {info.scanner.name} on {info.corpus.name}", "bold")
        for notice in self._notices():
            yield from self._text(notice, "yellow")
        if found.miss_clusters or found.alarm_clusters:
            yield from self._text(
                "What follows a | is sample text. It may be hostile: run none of it."
            )
        yield from self._misses()
        yield from self._false_alarms()
        yield from self._next_command(db)

    def _next_command(self, db: Path | None) -> Iterator[Line]:
        found = self._found
        ids = [cluster.new[0] for cluster in found.miss_clusters]
        ids += [cluster.new[0] for cluster in found.alarm_clusters]
        if unit_id := next(iter([*ids, *found.misses, *found.false_alarms]), None):
            options = [f"--run={found.run.info.id}"]
            if is_held_out(found.units[unit_id].facets):
                options.append("--holdout")
            yield Line("")
            yield Line(printable(f"Next: {unit_command('show', unit_id, *options, db=db)}"))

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

    def _misses(self) -> Iterator[Line]:
        found, clusters = self._found, self._found.miss_clusters
        yield Line("")
        if not found.misses:
            yield Line("No misses.", "bold")
            return
        title = f"{_misses(len(found.misses))} in {self._families(found.misses)}"
        if unread := found.unread.keys() & found.misses:
            title += f", {len(unread):,} of them not read"
        yield from self._text(title, "bold")
        for number, cluster in enumerate(clusters[: self._clusters], 1):
            yield from self._miss_cluster(number, cluster)
        yield from self._more(clusters)
        explained = unread.union(*(cluster.new for cluster in clusters))
        if rest := [unit_id for unit_id in found.misses if unit_id not in explained]:
            yield Line("")
            yield Line(f"{_misses(len(rest))} in no cluster", "bold")
            yield from self._ids("", rest)

    def _miss_cluster(self, number: int, cluster: MissCluster) -> Iterator[Line]:
        lead = cluster.lead
        title = f"{_misses(len(lead.misses))} in {self._families(lead.misses)}"
        if len(cluster.new) < len(lead.misses):
            title += f", {len(cluster.new):,} of them new"
        title += f"; in {len(lead.benign):,} of {self._negatives_read():,} {self._benign} units"
        yield Line("")
        yield from self._text(title, "bold", f"{number}.".ljust(len(_INDENT)))
        yield _quote(lead.kind, lead.text)
        if seen := self._found.occurrences.get(lead.trait):
            yield _place(
                f"as in {seen.unit_id}", seen.file, seen.line, "in base64" if seen.encoded else ""
            )
            if seen.text and seen.text != lead.text:
                yield _quote("", seen.text)
        for other in cluster.companions:
            if not seen or other.text != seen.text:
                yield _quote(f"also {other.kind}", other.text, _other_counts(other, lead))
        yield from self._ids("missed: ", cluster.new)
        yield from self._ids("would hit: ", lead.benign)

    def _negatives_read(self) -> int:
        return len(self._found.negatives) - len(self._found.unread.keys() & self._found.negatives)

    def _false_alarms(self) -> Iterator[Line]:
        alarms, clusters = self._found.false_alarms, self._found.alarm_clusters
        yield Line("")
        if not alarms:
            yield Line("No false alarms.", "bold")
            return
        yield Line(f"{counted(len(alarms), 'false alarm')} in {self._families(alarms)}", "bold")
        shown = clusters[: self._clusters]
        for number, cluster in enumerate(shown, 1):
            yield from self._alarm_cluster(number, cluster)
        yield from self._more(clusters)
        explained = {unit_id for cluster in clusters for unit_id in cluster.new}
        if rest := [unit_id for unit_id in alarms if unit_id not in explained]:
            yield Line("")
            yield Line(f"{counted(len(rest), 'false alarm')} with no finding", "bold")
            yield from self._ids("", rest)
        if any(cluster.estimate for cluster in shown):
            yield Line("")
            yield from self._text(SOLE_IS_AN_ESTIMATE)

    def _alarm_cluster(self, number: int, cluster: AlarmCluster) -> Iterator[Line]:
        alarms = cluster.false_alarms
        title = f"{cluster.rule or 'Findings with no rule'}: {counted(len(alarms), 'false alarm')}"
        title += f" in {self._families(alarms)}"
        if len(cluster.new) < len(alarms):
            title += f", {len(cluster.new):,} of them new"
        yield Line("")
        yield from self._text(title, "bold", f"{number}.".ljust(len(_INDENT)))
        cost = (
            f"Without this rule: {counted(cluster.sole_false_alarms, 'false alarm')} fewer, and "
            f"{_catches(cluster.sole_catches)} lost{' (estimate)' if cluster.estimate else ''}."
        )
        yield from self._text(cost, lead=_INDENT)
        for line in cluster.lines[: self._examples]:
            where, alike = line.example, None
            if line.false_alarms > 1 or line.catches:
                alarmed = counted(line.false_alarms, "false alarm")
                alike = f"(this line: {alarmed}, {_catches(line.catches)})"
            yield _place(where.unit_id, where.file, where.line, where.severity, alike)
            if line.text:
                yield _quote("", line.text)
        if (more := len(cluster.lines) - self._examples) > 0:
            yield Line(f"{_INDENT}and {more:,} more")

    def _more(self, clusters: Sequence[MissCluster | AlarmCluster]) -> Iterator[Line]:
        if rest := clusters[self._clusters :]:
            units = counted(sum(len(cluster.new) for cluster in rest), "unit")
            yield Line("")
            yield Line(
                f"And {counted(len(rest), 'smaller cluster')}, of {units}. --all shows them."
            )

    def _ids(self, lead: str, ids: Sequence[str]) -> list[Line]:
        names = abridged(ids, self._examples)
        items = [f"{name}," for name in names[:-1]] + names[-1:]
        return packed(items, self._width, lead=_INDENT + lead, gap=" ")

    def _families(self, ids: Sequence[str]) -> str:
        count = self._found.families(ids)
        return "1 family" if count == 1 else f"{count:,} families"

    def _text(self, text: str, style: str = "", lead: str = "") -> list[Line]:
        return wrapped(text, self._width, style, lead)


def _quote(kind: str, text: bytes, counts: str = "") -> Line:
    """Not wrapped, so that it can be copied into a rule. Nothing of ours follows it."""
    quoted = printable(
        shortened(text[: 4 * _MAX_QUOTE].decode(errors="surrogateescape"), _MAX_QUOTE)
    )
    return Line(f"{_INDENT}{f'{kind}{counts}' or ' '} | {quoted}")


def _place(unit: str, file: str | None, line: int | None, *more: str | None) -> Line:
    place = ":".join(str(part) for part in (file, line) if part)
    parts = (shortened(printable(it), _MAX_QUOTE) for it in (unit, place, *more) if it)
    return Line(_INDENT + "  ".join(parts))


def _other_counts(other: SharedTrait, lead: SharedTrait) -> str:
    if (len(other.misses), len(other.benign)) == (len(lead.misses), len(lead.benign)):
        return ""
    return f" ({_misses(len(other.misses))}, {len(other.benign):,} benign)"


def _misses(count: int) -> str:
    return "1 miss" if count == 1 else f"{count:,} misses"


def _catches(count: int) -> str:
    return "1 catch" if count == 1 else f"{count:,} catches"
