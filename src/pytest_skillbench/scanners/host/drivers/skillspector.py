"""Calls SkillSpector's graph, as its command line does."""

from __future__ import annotations

import functools
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..warm_up import go_offline, warm_up
from ..wire import Message

REPORT_MODULE = "skillspector.nodes.report"
SCORED = "scored_findings"
_SCORED_FIELDS = ("rule_id", "severity", "confidence", "file")


def preload(options: Message) -> Callable[[Message], str]:
    return _warm_graph(options["offline"], options.get("yara_rules"))


@functools.cache
def _warm_graph(offline: bool, yara_rules: str | None) -> Callable[[Message], str]:
    if offline:
        go_offline()
    graph = importlib.import_module("skillspector.graph").graph
    from skillspector.cleanup import cleanup_result

    rules = {"yara_rules_dir": yara_rules} if yara_rules else {}
    scored = _watch_scorer()

    def report(state: Message) -> str:
        scored.clear()
        result = graph.invoke({"output_format": "json", **rules, **state})
        cleanup_result(result)
        body = result.get("report_body") or ""
        return json.dumps({**json.loads(body), **scored}, indent=2) if body and scored else body

    warm_up(lambda path: report({"input_path": str(path), "use_llm": False}))
    return report


def _watch_scorer() -> Message:
    """Notes what the scorer is given. A report's issues are merged and sorted after that."""
    module: Any = sys.modules.get(REPORT_MODULE)
    scored: Message = {}
    if (scorer := getattr(module, "_compute_risk_score", None)) is None:
        return scored  # it is private, and a scan must not depend on it

    def watched(findings: Any, *others: Any, **named: Any) -> Any:
        scored[SCORED] = [{key: getattr(it, key) for key in _SCORED_FIELDS} for it in findings]
        return scorer(findings, *others, **named)

    module._compute_risk_score = watched
    return scored


def start(options: Message) -> Callable[[str], Message]:
    report = preload(options)
    from skillspector import suppression

    def baseline(path: str | Path | None) -> Message:
        if path is None:
            return {}
        return {"baseline": suppression.load_baseline(Path(path)), "baseline_path": str(path)}

    chosen = baseline(options.get("baseline"))

    def scan(path: str) -> Message:
        shipped = options["shipped_baseline"] and not chosen
        state = baseline(suppression.discover_baseline(Path(path))) if shipped else chosen
        return {"report": report({**state, "input_path": path, "use_llm": options["model"]})}

    return scan
