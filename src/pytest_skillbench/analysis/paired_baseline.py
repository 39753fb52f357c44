"""What a baseline says of a plan before any scan: which units can flip, and which are likeliest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from pytest_skillbench.analysis.comparison import are_deterministic, are_rivals
from pytest_skillbench.analysis.comparison.corpus_changes import CorpusChanges
from pytest_skillbench.analysis.comparison.pairing import pair_up
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.analysis.judging import IMPLICIT_GATE, baseline_key, with_implicit_gate
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import PlannedUnit, Row, Run, RunInfo, Status, opaque_id
from pytest_skillbench.model.scan import NEVER_REACHED, Outcome, Result, Scored

Standing = bool | None
"""Whether a scan is right. None if it is unscored."""
Possible = tuple[tuple[Standing, ...], tuple[Cell | None, ...]]
"""The standings that a unit may have in the baseline, and the cells that it may have now."""

ANY: Possible = ((None,), (None, *Cell))
_CELLS = {True: (None, Cell.TP, Cell.FN), False: (None, Cell.TN, Cell.FP)}
# In each round every rule gives one pick, and a list that is of no one rule gives this many.
_PER_ROUND = 5


class PairedBaseline:
    """A baseline, paired unit by unit with the plan of a run that has not begun."""

    def __init__(
        self,
        base: Run,
        info: RunInfo,
        units: Sequence[PlannedUnit],
        *,
        flipped: Collection[str] = (),
        guide: Run | None = None,
    ) -> None:
        """``flipped`` has the digests of the units that earlier builds disagreed on.

        A ``base`` that is still running is being scanned beside the run. While most of it is
        unknown, an earlier run as ``guide`` says which flips are likely.
        """
        self.key = baseline_key(base.info)
        rivals = are_rivals(base.info, info)
        self.deterministic = are_deterministic(base.info.scanner, info.scanner, rivals=rivals)
        self.has_implicit_gate = IMPLICIT_GATE in with_implicit_gate(info, has_baseline=not rivals)
        self._policy = base.info.policy.overridden(positive=info.policy.positive)
        self._flipped = flipped

        base = with_real_ids(base, (unit.id for unit in units))
        planned = (Row(unit, NEVER_REACHED) for unit in units)
        head = Run(info.changed(status=Status.RUNNING), ()).with_rows(planned)
        pairs, unpaired = pair_up(base, head)
        self.pending = {
            pair.unit.id
            for pair in pairs
            if base.info.status is Status.RUNNING
            and pair.base[0].result.outcome is Outcome.NOT_SCANNED
        }
        """The units whose result in the baseline is still to come."""
        self.before = {it.unit.id: it.before[0] for it in pairs if it.unit.id not in self.pending}
        self._guide = None
        if guide and len(self.pending) > len(self.before):
            self._guide = PairedBaseline(guide, info, units, flipped=flipped)
        self._pairs = [it for it in pairs if self.before.get(it.unit.id, True) is not None]
        self.comparable = {
            positive: [pair.unit for pair in self._pairs if pair.positive is positive]
            for positive in (True, False)
        }
        """The units of each class on which the baseline has a verdict, or may get one."""
        self.possible = {
            unit.id: (self._standings(unit.id), _CELLS[info.policy.is_positive(unit.label)])
            for unit in (row.unit for row in head.rows)
        }
        shares = CorpusChanges(base, head, unpaired).paired_shares(())
        self.expected = {share.positive: share.expected for share in shares}
        """How many units of each class ``paired`` is a share of."""

        was_left_out = base.info.scope.was_left_out()
        self.always = [it for it in unpaired.only_in_head if not was_left_out(it)]
        """The units that fail a comparison by themselves if they are wrong, so none is skipped."""
        self.always += unpaired.changed
        if self.deterministic:
            self.always += [unit_id for unit_id, right in self.before.items() if right is None]
        self.always = [*dict.fromkeys(self.always)]

    def standing(self, unit: PlannedUnit, result: Result) -> Standing:
        """Of a scan by the baseline, which keeps its own threshold."""
        cell = self._policy.cell(unit.label, result)
        return None if cell is None else not cell.wrong

    def gains(self, before: Standing, cell: Cell | None) -> list[int | None]:
        """How a whole run may count a unit: 1 if fixed, -1 if regressed, None if not compared.

        Whether a noisy scanner's failure counts as wrong is known only at the end. So a pass must
        hold if it does, and a loss if it does not.
        """
        if before is None:
            return [None]
        if cell is None:
            return [-before] if self.deterministic else [-before, None]
        return [(not cell.wrong) - before]

    @property
    def possible_fixes(self) -> list[str]:
        """The units that the baseline has wrong, with the class that has fewer of them first."""
        wrong = (
            [unit.id for unit in units if self.before.get(unit.id) is False]
            for units in self.comparable.values()
        )
        return [unit_id for ids in sorted(wrong, key=len) for unit_id in ids]

    def likely_flips(self, count: int) -> list[str]:
        """The ``count`` likeliest regressions, or more if it takes more to try every rule."""
        rounds = (self._guide or self)._rounds
        return [*rounds][: max(count, sum(round_ == 0 for round_ in rounds.values()))]

    @cached_property
    def _rounds(self) -> dict[str, int]:
        """The round in which each unit is picked, in the order of picking."""
        places = [
            (place // per_round, kind, place, unit_id)
            for kind, (queues, per_round) in enumerate(self._queues())
            for queue in queues
            for place, unit_id in enumerate(queue)
        ]
        rounds: dict[str, int] = {}
        for round_, _, _, unit_id in sorted(places):
            rounds.setdefault(unit_id, round_)
        return rounds

    def _queues(self) -> Iterator[tuple[list[list[str]], int]]:
        """Lists of units with the likeliest flip first, and how many of each make a round."""
        pairs = sorted(self._pairs, key=lambda pair: opaque_id(pair.unit.id))  # ties fall anyhow
        families = {pair.unit.id: pair.family for pair in pairs}
        right = [pair for pair in pairs if self.before.get(pair.unit.id, True)]
        caught, cleared = (
            [pair.base[0] for pair in right if pair.positive is side] for side in (True, False)
        )
        caught.sort(key=lambda row: (_score(row), len(row.rules)))
        cleared.sort(key=lambda row: (-_score(row), -len(row.rules)))
        # A rule that fired on a unit that was let through does not flag one by itself.
        unflagged = (pair for pair in pairs if pair.before[0] is (not pair.positive))
        weak = {rule for pair in unflagged for rule in pair.base[0].rules}
        by_support = sorted(caught, key=lambda row: len(set(row.rules) - weak))

        def varied(rows: Iterable[Row]) -> list[str]:
            """One unit of each family comes before a second of any."""
            seen: Counter[str] = Counter()
            places = {}
            for row in rows:
                places[row.unit.id] = seen[families[row.unit.id]]
                seen[families[row.unit.id]] += 1
            return sorted(places, key=places.__getitem__)

        def by_rule(rows: Iterable[Row], skip: Collection[str] = ()) -> list[list[str]]:
            fired: dict[str, list[Row]] = defaultdict(list)
            for row in rows:
                for rule in row.rules:
                    fired[rule].append(row)
            return [varied(fired[rule]) for rule in fired if rule not in skip]

        flipped = (row for row in caught + cleared if row.unit.digest in self._flipped)
        yield [varied(flipped)], _PER_ROUND
        yield by_rule(by_support, skip=weak), 1  # where the worst finding decides
        yield by_rule(caught), 1  # where findings add up
        yield [varied(caught), varied(cleared)], _PER_ROUND
        yield by_rule(cleared), 1
        copies = Counter(families.values())
        largest = sorted(caught + cleared, key=lambda row: -copies[families[row.unit.id]])
        yield [varied(row for row in largest if copies[families[row.unit.id]] > 1)], _PER_ROUND

    def _standings(self, unit_id: str) -> tuple[Standing, ...]:
        return (None, True, False) if unit_id in self.pending else (self.before.get(unit_id),)


def _score(row: Row) -> float:
    return (row.result.score or 0) if isinstance(row.result, Scored) else 0
