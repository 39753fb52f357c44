"""A document as one HTML file that makes no request."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable
from importlib.resources import files

import jinja2
from markupsafe import Markup

from pytest_skillbench.model.text import printable
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.document import Case, Document, cell_text


def html(document: Document) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "cell_text": cell_text,
        "results": _results,
        "record": _record,
    }
    script = _asset("cases.js")
    return environment.from_string(_asset("report.html.j2")).render(
        document=document,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        draw=(lambda spec: Markup(charts.svg(spec))) if charts.can_draw() else None,
    )


def _asset(name: str) -> str:
    return (files("pytest_skillbench.reports") / "templates" / name).read_text(encoding="utf-8")


def _results(cases: Iterable[Case]) -> list[tuple[str, int]]:
    return list(Counter(case.result for case in cases).items())


def _record(case: Case) -> list[object]:
    """As cases.js reads it."""
    facts = [("Label", case.label), ("Rules", ", ".join(case.rules) or "none"), *case.details]
    details = [(printable(name), printable(value)) for name, value in facts]
    return [printable(case.unit), case.result, printable(case.answer), details]
