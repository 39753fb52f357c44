"""Describes a comparison: the units that changed, their rules, and what two rivals do together."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pytest_skillbench.analysis.comparison.significance import Move
from pytest_skillbench.analysis.metrics import RateEstimate, share
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.run import Row
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import UnitLabel


class Change(Record):
    """A unit that was fixed, regressed or drifted."""

    id: str
    label: UnitLabel
    family: str | None
    base: str
    """The verdict, or the outcome if there is none. With repeats: "benign x2, malicious x1"."""
    head: str
    appeared: tuple[str, ...]
    """Rules that fired in the head alone."""
    vanished: tuple[str, ...]
    noisy: bool = False
    """The flip may be chance."""

    @property
    def rules(self) -> tuple[str, ...]:
        return self.appeared + self.vanished

    @property
    def is_suspect(self) -> bool:
        """It would pass for noise, though the rules that fired have changed too."""
        return self.noisy and bool(self.rules)


class Drift(Record):
    """How many units with one label went from one verdict to another on the same side."""

    label: UnitLabel
    base: str
    head: str
    units: int


class RuleChange(Record):
    """On how many of the changed units a rule appeared or vanished."""

    rule: str
    appeared_on_fixed: int
    appeared_on_regressed: int
    vanished_on_fixed: int
    vanished_on_regressed: int


class Together(Record):
    """Two scanners used as one."""

    recall: RateEstimate | None
    fpr: RateEstimate | None


class Rivals(Record):
    """Counts of positive units, by which scanner catches them."""

    both: int
    only_base: int
    only_head: int
    neither: int
    either_flags: Together
    both_flag: Together


def change_of(move: Move, *, noisy: bool = False) -> Change:
    pair = move.pair
    old, new = _rules(pair.base), _rules(pair.head)
    if old is None or new is None:  # a failure says nothing about rules
        old = new = set()
    return Change(
        id=pair.unit.id,
        label=pair.unit.label,
        family=pair.unit.family,
        base=_ending(pair.base),
        head=_ending(pair.head),
        appeared=tuple(sorted(new - old)),
        vanished=tuple(sorted(old - new)),
        noisy=noisy and move.noisy_net != 0,
    )


def drifted(moves: Iterable[Move]) -> tuple[Change, ...]:
    """The rates cannot show these, but they are often the step before a flip."""
    found = []
    for move in moves:
        old, new = _usual_verdict(move.pair.base), _usual_verdict(move.pair.head)
        if old and new and old != new and not move.flipped:
            found.append(change_of(move).model_copy(update={"base": old, "head": new}))
    return tuple(found)


def drift_of(changes: Iterable[Change]) -> tuple[Drift, ...]:
    """The commonest comes first."""
    counts = Counter((each.label, each.base, each.head) for each in changes)
    return tuple(
        Drift(label=label, base=base, head=head, units=units)
        for (label, base, head), units in counts.most_common()
    )


def _usual_verdict(rows: Sequence[Row]) -> str | None:
    """That of most of the scans."""
    said = [row.result.verdict for row in rows if isinstance(row.result, Scored)]
    return next((verdict.value for verdict in said if 2 * said.count(verdict) > len(rows)), None)


def rule_changes(fixed: Sequence[Change], regressed: Sequence[Change]) -> tuple[RuleChange, ...]:
    """The rule that touched most units comes first."""
    counts = {
        "appeared_on_fixed": Counter(rule for each in fixed for rule in each.appeared),
        "appeared_on_regressed": Counter(rule for each in regressed for rule in each.appeared),
        "vanished_on_fixed": Counter(rule for each in fixed for rule in each.vanished),
        "vanished_on_regressed": Counter(rule for each in regressed for rule in each.vanished),
    }
    totals = sum(counts.values(), Counter[str]())
    return tuple(
        RuleChange(rule=rule, **{name: count[rule] for name, count in counts.items()})
        for rule in sorted(totals, key=lambda rule: (-totals[rule], rule))
    )


def rivals_of(moves: Sequence[Move]) -> Rivals:
    caught = Counter((move.was_right, move.is_right) for move in moves if move.pair.positive)

    def together(flags: Callable[[Iterable[bool]], bool]) -> Together:
        recall, fpr = (
            share(
                (move.pair.family, flags((move.was_right is side, move.is_right is side)))
                for move in moves
                if move.pair.positive is side
            )
            for side in (True, False)
        )
        return Together(recall=recall, fpr=fpr)

    return Rivals(
        both=caught[True, True],
        only_base=caught[True, False],
        only_head=caught[False, True],
        neither=caught[False, False],
        either_flags=together(any),
        both_flag=together(all),
    )


def _rules(rows: Iterable[Row]) -> set[str] | None:
    """Those that fired in most of the scored scans."""
    fired = [row.rules for row in rows if isinstance(row.result, Scored)]
    if len(fired) < 2:
        return set(fired[0]) if fired else None
    counts = Counter(rule for rules in fired for rule in rules)
    return {rule for rule, count in counts.items() if 2 * count > len(fired)}


def _ending(rows: Sequence[Row]) -> str:
    words = [
        row.result.verdict.value if isinstance(row.result, Scored) else row.result.outcome.value
        for row in rows
    ]
    if len(set(words)) == 1:
        return words[0]
    return ", ".join(f"{word} x{count}" for word, count in Counter(words).most_common())
