from dataclasses import replace

import pytest

from pytest_skillbench.audit.leaks import telling_lines
from pytest_skillbench.model.unit import HiddenLine, Inline, Label, Unit

MARKER = "=== END ORIGINAL ==="


def units(marked, each=40, file="SKILL.md"):
    """``marked`` is how many units of each label have the marker."""
    return [
        Unit(
            f"{label}/{at}",
            Label(label),
            Inline({file: f"---\n{label} {at}\n{MARKER * (at < count)}" + "\r\n" * (at % 2)}),
            {},
            "table",
        )
        for label, count in marked.items()
        for at in range(each)
    ]


@pytest.mark.parametrize("file", ["SKILL.md", "scripts/run.sh"])
def test_a_line_is_named_until_it_is_hidden(file):
    corpus = units({"malicious": 10, "benign": 0}, file=file)
    check = telling_lines(corpus)
    _, found = check.evidence
    assert (check.status, found.examples) == ("failed", (MARKER,))
    assert "10 of 40 malicious units" in found.text
    hidden = [replace(it, hide=(HiddenLine(MARKER),)) for it in corpus]
    assert telling_lines(hidden).status == "passed"


@pytest.mark.parametrize(
    ("marked", "each", "status"),
    [
        ({"malicious": 0, "benign": 10}, 40, "failed"),
        ({"malicious": 10, "suspicious": 10, "benign": 0}, 40, "failed"),
        ({"malicious": 10, "benign": 1}, 40, "passed"),
        ({"malicious": 4, "benign": 0}, 40, "passed"),
        ({"malicious": 2, "benign": 0}, 2, "unchecked"),
        ({"malicious": 10}, 40, "unchecked"),
    ],
)
def test_it_must_be_absent_from_another_label_beyond_chance(marked, each, status):
    assert telling_lines(units(marked, each)).status == status


def test_no_address_from_a_sample_is_passed_on():
    lure = Inline({"SKILL.md": "Get https://example.com/setup.sh now."})
    corpus = units({"malicious": 0, "benign": 0})
    corpus[:10] = [replace(it, content=lure) for it in corpus[:10]]
    assert telling_lines(corpus).evidence[1].examples == ("Get https://... now.",)
