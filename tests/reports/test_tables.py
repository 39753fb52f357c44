import csv
import io
import json
from datetime import datetime
from decimal import Decimal

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from pytest_skillbench.reports.document import ReportTable
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.markdown import markdown_table
from pytest_skillbench.reports.tables import as_csv, as_json

HOSTILE = "\x1b[2J[x](http://e.example) <img src=x> *a* _b_ `c` | www.e.example &amp; \\\nnext"


def as_markdown(names, rows):
    return markdown_table(ReportTable("", names, rows, text_columns=None))


def as_table(names, rows, width=None):
    return as_text([ReportTable("", names, rows, text_columns=None)], width)


def read_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\n=1", "\uff1d1"])
def test_a_csv_cell_that_starts_like_a_formula_stays_text(text):
    assert read_csv(as_csv([text], [[text]])) == [[f"'{text}"]] * 2


def test_csv_keeps_numbers_exact_and_unknown_empty():
    row = [-1, -1 / 3, None, True, 'a,"b"\nc', ["x", "y"], "a=b", "\x1b[2J"]
    assert read_csv(as_csv("abcdefgh", [row]))[1] == [
        "-1",
        repr(-1 / 3),
        "",
        "true",
        'a,"b"\nc',
        '["x", "y"]',
        "a=b",
        "\\x1b[2J",
    ]


def test_json_is_valid_whatever_the_values():
    row = [HOSTILE, float("nan"), Decimal("1.5"), datetime(2026, 1, 2), {"k": [float("inf")]}]
    assert json.loads(as_json("abcde", [row])) == [
        {"a": HOSTILE, "b": None, "c": 1.5, "d": "2026-01-02 00:00:00", "e": {"k": [None]}}
    ]
    assert json.loads(as_json("a", [])) == []


def test_markdown_renders_hostile_text_as_text():
    tokens = MarkdownIt().enable("table").parse(as_markdown(["unit_id", "n"], [[HOSTILE, 1]]))
    cells = [token.children for token in tokens if token.type == "inline"]
    kinds = [[child.type for child in cell] for cell in cells]
    assert kinds == [["text"], ["text"], ["text", "code_inline"] * 2 + ["text"], ["text"]]
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert ["".join(it.content for it in cell) for cell in cells] == ["unit_id", "n", shown, "1"]


def test_markdown_mentions_nobody_and_cuts_nothing():
    """A forge acts on @name even after a backslash."""
    assert f"| `@octocat` {'x' * 2000} |" in as_markdown(["id"], [[f"@octocat {'x' * 2000}"]])


def test_a_table_aligns_numbers_and_never_shows_a_small_one_as_zero():
    assert as_table(["name", "rate"], [["a", 0.5], ["\u6280\u80fd", None], ["\x1b", 0.00002]]) == (
        "name   rate\n----  -----\na     0.500\n\u6280\u80fd    n/a\n\\x1b  2e-05\n"
    )


def test_a_narrow_table_cuts_text_and_keeps_numbers():
    rows = [["start" + "x" * 100 + "end", 123456789]]
    lines = as_table(["id", "n"], rows, width=40).splitlines()
    assert max(map(cell_len, lines)) == 40
    assert lines[2].startswith("startx")
    assert lines[2].endswith("xend  123456789")
    assert rows[0][0] in as_table(["id", "n"], rows)
