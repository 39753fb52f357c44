"""Vega-Lite specs, and their drawing as SVG that holds no script."""

import importlib.util
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, compress
from typing import Any

from pytest_skillbench.analysis.metrics import Rate
from pytest_skillbench.reports.lines import clipped

Spec = dict[str, Any]
Point = tuple[float, float]
Banded = tuple[float | None, float | None, float | None]
"""A value, and the low and high ends of its interval."""

# Both stand out on a light page and on a dark one, and text takes the page's own colour.
_BLUE, _ORANGE, _INK = "#2f7fd1", "#d9730d", "currentColor"
_SERIES = [_BLUE, _ORANGE, "#1a9e77", "#c65fa5", "#8a8f98", "#b59b00", "#56b4e9", "#8c6bd9"]
_LABELLED = {"labelColor": _INK, "titleColor": _INK, "labelFontSize": 12, "titleFontSize": 12}
_THEME = {
    "background": None,
    "aria": False,  # the table beside each chart says the same, and better
    "view": {"stroke": None},
    "axis": _LABELLED
    | {
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "domain": False,
        "ticks": False,
        "labelPadding": 6,
        "gridColor": _INK,
        "gridOpacity": 0.12,
    },
    "legend": _LABELLED | {"orient": "top", "title": None, "labelLimit": 240},
}
_SHARE = {"type": "quantitative", "scale": {"domain": [0, 1]}, "axis": {"tickCount": 5}}
_WITHOUT_NUMBER = "slice(datum.label, indexof(datum.label, ' ') + 1)"
_WIDTH, _HEIGHT = 420, 250


def can_draw() -> bool:
    return importlib.util.find_spec("vl_convert") is not None


def svg(spec: Spec) -> str:
    import vl_convert

    sized = {"width": _WIDTH, "autosize": "fit-x", "config": _THEME} | spec
    return vl_convert.vegalite_to_svg(sized, allowed_base_urls=[])


def intervals(rates: Iterable[tuple[str, Rate]], title: str) -> Spec:
    """A dot for each rate, on a line that spans its interval."""
    values = [
        # The number keeps apart two names that are clipped to the same text.
        {"name": f"{row} {clipped(name, 28)}", "value": r.value, "low": r.low, "high": r.high}
        for row, (name, r) in enumerate(rates)
    ]
    labels = {
        "labelExpr": _WITHOUT_NUMBER,
        "labelLimit": 220,
        "labelPadding": 10,
    }
    low = {"field": "low", "title": title, **_SHARE}
    return {
        "data": {"values": values},
        "height": {"step": 24},
        "encoding": {
            "y": {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": labels}
        },
        "layer": [
            {
                "mark": {"type": "rule", "color": _BLUE, "strokeWidth": 2},
                "encoding": {"x": low, "x2": {"field": "high"}},
            },
            {
                "mark": {"type": "circle", "color": _BLUE, "size": 80, "opacity": 1},
                "encoding": {"x": {"field": "value", "type": "quantitative"}},
            },
        ],
    }


def precision_recall(
    points: Sequence[tuple[float, float]], own: tuple[float, float] | None
) -> Spec:
    """Points are (recall, precision). ``own`` is where the run's verdicts lie."""
    curve = [{"recall": r, "precision": p, "step": i} for i, (r, p) in enumerate(points)]
    marker = [{"recall": own[0], "precision": own[1], "name": "this run"}] if own else []
    diamond = {"type": "point", "shape": "diamond", "filled": True, "size": 140, "opacity": 1}
    # It is named in a legend, since a label beside it would lie on the curve.
    legend = {"color": {"field": "name", "scale": {"range": [_ORANGE]}}}
    return {
        "height": _HEIGHT - 25,
        "encoding": {
            "x": {"field": "recall", **_SHARE},
            "y": {"field": "precision", **_SHARE},
        },
        "layer": [
            {
                "data": {"values": [{**curve[0], "recall": 0, "step": -1}, *curve]},
                "mark": {"type": "line", "color": _BLUE, "interpolate": "step-before"},
                "encoding": {"order": {"field": "step"}},
            },
            {"data": {"values": marker}, "mark": diamond, "encoding": legend},
        ],
    }


def curves(named: Sequence[tuple[str, Sequence[Point], Point | None]], x: str, y: str) -> Spec:
    """A line for each run's points, and a mark where its verdicts lie. Either may be missing."""
    names = [f"{row} {clipped(name, 28)}" for row, (name, _, _) in enumerate(named)]
    lines, marks = [], []
    for name, (_, points, own) in zip(names, named, strict=True):
        lines += [{"name": name, "x": a, "y": b, "step": n} for n, (a, b) in enumerate(points)]
        marks += [{"name": name, "x": own[0], "y": own[1]}] if own else []
    legend = {"labelExpr": _WITHOUT_NUMBER, "columns": 3, "orient": "bottom"}
    by_name = {"field": "name", "type": "nominal", "legend": legend}
    colour = by_name | {"scale": {"domain": names, "range": _SERIES}}
    # Average precision does not interpolate, and the ROC area does.
    line = {"type": "line", "interpolate": "step-before" if y == "precision" else "linear"}
    return {
        "height": _HEIGHT + 30,
        "encoding": {
            "x": {"field": "x", "title": x, **_SHARE},
            "y": {"field": "y", "title": y, **_SHARE},
            "color": colour,
        },
        "layer": [
            {"data": {"values": lines}, "mark": line, "encoding": {"order": {"field": "step"}}},
            {
                "data": {"values": marks},
                "mark": {"type": "point", "filled": True, "size": 110, "opacity": 1},
                "encoding": {"shape": by_name | {"scale": {"domain": names}}},
            },
        ],
    }


def trade_off(points: Sequence[tuple[str, float, float]], budget: float | None) -> Spec:
    """Points are (kind, review load, recall). A line joins those of the first point's kind."""
    values = [{"kind": kind, "review": load, "recall": recall} for kind, load, recall in points]
    kinds = [*dict.fromkeys(kind for kind, _, _ in points)]
    by_kind = {"field": "kind", "type": "nominal", "legend": {"columns": 2, "orient": "bottom"}}
    # The root spreads out the small loads, where budgets lie.
    load: Spec = {"field": "review", "type": "quantitative", "scale": {"type": "sqrt"}}
    load |= {
        "title": "review load",
        "axis": {"format": "~%", "values": [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]},
    }
    place = {"x": load, "y": {"field": "recall", **_SHARE}}
    marks = {
        "color": by_kind | {"scale": {"domain": kinds, "range": _SERIES}},
        "shape": by_kind | {"scale": {"domain": kinds}},
    }
    return {
        "height": _HEIGHT + 30,
        "layer": [
            {
                "data": {"values": [it for it in values if it["kind"] == kinds[0]]},
                "mark": {"type": "line", "color": _BLUE},
                "encoding": place,
            },
            {
                "data": {"values": values},
                "mark": {"type": "point", "filled": True, "size": 110, "opacity": 0.85},
                "encoding": place | marks,
            },
            {
                "data": {"values": [] if budget is None else [{"review": budget}]},
                "mark": {"type": "rule", "color": _INK, "strokeDash": [5, 3]},
                "encoding": {"x": load},
            },
        ],
    }


def sweep(points: Sequence[tuple[float, float, float]]) -> Spec:
    """Points are (threshold, recall, false-positive rate). The lines differ in dash and colour."""
    names = ["recall", "false-positive rate"]
    values = [
        {"threshold": threshold, "rate": name, "value": value}
        for threshold, *rates in points
        for name, value in zip(names, rates, strict=True)
    ]
    threshold = {"type": "quantitative", "scale": {"zero": False}, "axis": {"tickCount": 6}}
    return {
        "data": {"values": values},
        "height": _HEIGHT - 25,
        "mark": {"type": "line", "interpolate": "step-before"},
        "encoding": {
            "x": {"field": "threshold", "title": "flag at this score or above", **threshold},
            "y": {"field": "value", "title": None, **_SHARE},
            "color": {"field": "rate", "scale": {"domain": names, "range": [_BLUE, _ORANGE]}},
            "strokeDash": {"field": "rate", "scale": {"domain": names, "range": [[1, 0], [5, 3]]}},
        },
    }


def histogram(bins: Sequence[str], counts: Sequence[int], title: str) -> Spec:
    values = [{"bin": name, "scans": count} for name, count in zip(bins, counts, strict=True)]
    axis = {"labelAngle": 0, "labelOverlap": "greedy"}
    return {
        "data": {"values": values},
        "height": 140,
        "mark": {"type": "bar", "color": _BLUE},
        "encoding": {
            "x": {"field": "bin", "type": "ordinal", "sort": None, "title": title, "axis": axis},
            "y": {
                "field": "scans",
                "type": "quantitative",
                "axis": {"tickMinStep": 1, "tickCount": 4, "format": ",d"},
            },
        },
    }


def over_time(
    labels: Sequence[str],
    breaks: Sequence[bool],
    values: Sequence[Banded],
    top: float | None = None,
) -> Spec:
    """No line leads to a point whose ``breaks`` is true."""
    # The number keeps apart two steps of one commit.
    names = [f"{step} {clipped(label, 16)}" for step, label in enumerate(labels)]
    rows = [
        {"name": name, "part": part, "value": value, "low": low, "high": high}
        for name, part, (value, low, high) in zip(
            names, accumulate(map(int, breaks)), values, strict=True
        )
    ]
    axis = {"labelExpr": _WITHOUT_NUMBER, "labelAngle": -60, "labelOverlap": len(names) > 30}
    x = {"field": "name", "type": "ordinal", "title": None, "axis": axis}
    x["scale"] = {"type": "band", "domain": names, "paddingInner": 0}
    highest = top or max(filter(None, chain(*values)), default=1)
    y: Spec = {"type": "quantitative", "title": None, "axis": {"tickCount": 5}}
    y["scale"] = {"domain": [0, highest], "nice": True}
    line = {"y": {"field": "value", **y}, "detail": {"field": "part"}}
    band = {"y": {"field": "low", **y}, "y2": {"field": "high"}}
    pale = {"color": _BLUE, "opacity": 0.18}
    return {
        "data": {"values": rows},
        "height": _HEIGHT - 70,
        "padding": {"bottom": 16},  # the page's font may be wider than the one that was measured
        "encoding": {"x": x},
        "layer": [
            {"mark": {"type": "bar", **pale}, "encoding": band},
            {"mark": {"type": "line", "color": _BLUE}, "encoding": line},
            {
                "mark": {"type": "circle", "color": _BLUE, "size": 45, "opacity": 1},
                "encoding": line,
            },
            {
                "data": {"values": [{"name": name} for name in compress(names, breaks)]},
                "mark": {"type": "rule", "color": _ORANGE, "strokeDash": [5, 3], "strokeWidth": 2},
                "encoding": {"x": x | {"bandPosition": 0}},
            },
        ],
    }
