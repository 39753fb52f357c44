"""Which of a noisy scanner's flips a rescan confirms."""

import pytest

from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.analysis.comparison.rescans import NOISY_TRIES, rescan
from support.runs import make_row, make_run

VERDICTS = {"R": "benign", "W": "malicious", "-": "timeout"}


def row(unit_id, said):
    return make_row(unit_id, "benign", VERDICTS[said[0]], rules=tuple(said[1:]))


def rescanned(**stories):
    """A story is a unit's scans: the base's, the head's, then the rescans'. "Wa" fires rule a."""
    stories = {name: story.split() for name, story in stories.items()}
    base, head = (
        make_run(
            [row(name, story[side]) for name, story in stories.items()],
            id=f"run{side}",
            deterministic=False,
        )
        for side in (0, 1)
    )
    asked = []

    def scan(unit_id, number):
        asked.append(unit_id)
        return row(unit_id, stories[unit_id][min(1 + number, len(stories[unit_id]) - 1)])

    rescans = rescan(base, head, compare(base, head), scan)
    return compare(base, head.with_info(rescans=rescans)), asked


@pytest.mark.parametrize(
    ("stories", "conclusion", "scans"),
    [
        ({"u": "R Wa Wa"}, "worse", NOISY_TRIES),
        ({"u": "Ra W W"}, "worse", NOISY_TRIES),
        ({"u": "R Wa Ra Wa"}, "worse", NOISY_TRIES),  # the model dismisses it now and then
        ({"u": "R Wa -"}, "worse", NOISY_TRIES),  # nothing clears it
        ({"u": "R Wa Ra"}, "inconclusive", NOISY_TRIES),  # the rule is harmless
        ({"u": "R Wa W"}, "inconclusive", 1),  # the model names the rule
        ({"u": "R W"}, "inconclusive", 0),
        ({"u": "W Ra Ra"}, "inconclusive", 0),
        ({"u": "R Wa Wa", "v": "R Wa R"}, "inconclusive", NOISY_TRIES + 1),
        ({"u": "R Wa Wa", "v": "Wb R R", "w": "Wb R R"}, "better", 3 * NOISY_TRIES),
        # Beside a rule of the model's, only one that is new to the run counts.
        ({"u": "R Wa Wa", "v": "R Wm R"}, "worse", NOISY_TRIES + 1),
        ({"u": "R Wa Wa", "v": "R Wm R", "w": "Ra Ra"}, "inconclusive", 1),
    ],
)
def test_a_flip_is_real_if_its_rule_and_its_verdict_come_again(stories, conclusion, scans):
    comparison, asked = rescanned(**stories)
    assert (comparison.conclusion, len(asked)) == (conclusion, scans)
