"""The rule by which a combination makes one result of its members' results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Failed, Result, Scored
from pytest_skillbench.model.unit import Label, gravity

COMBINATION = "combination"
"""The adapter that a combination's runs record."""


@dataclass(frozen=True)
class Member:
    """A scanner by its name, judged by its own verdict or by a threshold on its score."""

    name: str
    threshold: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Member":
        """Reads "name" or "name>=50". Raises ValueError for anything else."""
        name, sign, number = (part.strip() for part in text.partition(">="))
        try:
            threshold = float(number) if sign else None
        except ValueError:
            threshold = math.nan
        if not name or set(name) & set("<>=") or not math.isfinite(threshold or 0):
            raise ValueError(f'{text!r} is not a member. Write a name, or as in "name>=50"')
        return cls(name, threshold)

    def __str__(self) -> str:
        if self.threshold is None:
            return self.name
        return f"{self.name}>={self.threshold!r}".removesuffix(".0")

    def vote(self, result: Result) -> Result:
        """Its scanner's result as it counts. Under a threshold that is malicious or benign."""
        result = Policy(threshold=self.threshold).settle(result)
        if self.threshold is None or isinstance(result, Failed) or result.score is None:
            return result
        verdict = Label.MALICIOUS if result.score >= self.threshold else Label.BENIGN
        return result.model_copy(update={"verdict": verdict})


@dataclass(frozen=True)
class Combination:
    """``all`` gives the mildest of its members' verdicts, and ``any`` the worst.

    So it flags a unit when all, or any, of its members do, whether or not suspicious is positive.
    """

    kind: Literal["all", "any"]
    members: tuple[Member, ...]

    def decide(self, ask: Callable[[str], Result]) -> Result:
        """Asks members by name, in order, until the verdict is known or one of them has none.

        A suspicious verdict never ends the asking, since what it counts as is chosen on reading.
        """
        final = Label.BENIGN if self.kind == "all" else Label.MALICIOUS
        votes: list[Scored] = []
        for member in self.members:
            vote = member.vote(ask(member.name))
            if isinstance(vote, Failed):
                return vote
            votes.append(vote)
            if vote.verdict is final:
                break
        return self._joined(votes)

    def _joined(self, votes: Sequence[Scored]) -> Scored:
        pick = min if self.kind == "all" else max
        verdict = pick((vote.verdict for vote in votes), key=gravity)
        asked = zip(self.members, votes, strict=False)
        risks = (risk for vote in votes if vote.verdict is verdict for risk in vote.risks or ())
        return Scored(
            verdict=verdict,
            said=", ".join(f"{member}: {vote.verdict}" for member, vote in asked),
            caveats=tuple(dict.fromkeys(caveat for vote in votes for caveat in vote.caveats)),
            risks=None if all(it.risks is None for it in votes) else tuple(dict.fromkeys(risks)),
        )
