"""How a combination's members are read, and how their results become one."""

from itertools import product

import pytest

from pytest_skillbench.model.combination import Combination, Member
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Failed, Outcome, Scored
from pytest_skillbench.model.unit import Label

TIMEOUT = Failed(outcome=Outcome.TIMEOUT, reason="deadline", message="No answer.")


def decide(kind, members, **results):
    """The result, and the names that were asked."""
    asked = []

    def ask(name):
        asked.append(name)
        return Scored(verdict=results[name]) if isinstance(results[name], str) else results[name]

    return Combination(kind, tuple(map(Member.parse, members))).decide(ask), "".join(asked)


@pytest.mark.parametrize("text", ["atr", "my scanner", "a>=50", "a>=0.30000000000000004", "a>=-1"])
def test_a_member_is_written_as_it_is_read(text):
    assert str(Member.parse(text)) == text


def test_spaces_around_a_threshold_do_not_count():
    assert Member.parse(" a >= 50.0 ") == Member("a", 50)


@pytest.mark.parametrize(
    "text", ["", ">=5", "a>5", "a=5", "a<=5", "a>=", "a>=x", "a>=nan", "a>=inf"]
)
def test_other_members_are_refused(text):
    with pytest.raises(ValueError, match="name>=50"):
        Member.parse(text)


@pytest.mark.parametrize("positive", ["malicious", "suspicious"])
@pytest.mark.parametrize("join", [all, any])
def test_it_flags_as_its_name_says_under_either_policy(join, positive):
    flags = Policy(positive=positive).is_positive
    for verdicts in product(Label, repeat=3):
        result, _ = decide(join.__name__, "abc", **dict(zip("abc", verdicts, strict=True)))
        assert flags(result.verdict) == join(map(flags, verdicts))


@pytest.mark.parametrize(
    ("kind", "first", "asked"),
    [
        ("all", "benign", "a"),
        ("all", "suspicious", "ab"),
        ("all", "malicious", "ab"),
        ("any", "benign", "ab"),
        ("any", "suspicious", "ab"),
        ("any", "malicious", "a"),
    ],
)
def test_a_failure_counts_only_if_its_member_is_needed(kind, first, asked):
    result, were_asked = decide(kind, "ab", a=first, b=TIMEOUT)
    assert were_asked == asked
    assert result.outcome == ("timeout" if "b" in asked else "scored")


def test_a_threshold_replaces_the_verdict_and_needs_a_score():
    def vote(**said):
        return decide("all", ["a>=50"], a=Scored(**said))[0]

    assert vote(verdict="benign", score=50).verdict == "malicious"
    assert vote(verdict="malicious", score=49.9).verdict == "benign"
    assert vote(verdict="malicious").reason == "no_score"
