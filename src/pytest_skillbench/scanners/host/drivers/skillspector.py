"""Calls SkillSpector's graph, as its command line does."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from pathlib import Path

from ..warm_up import go_offline, warm_up
from ..wire import Message


def preload(options: Message) -> Callable[[Message], str]:
    return _warm_graph(options["offline"], options.get("yara_rules"))


@functools.cache
def _warm_graph(offline: bool, yara_rules: str | None) -> Callable[[Message], str]:
    if offline:
        go_offline()
    graph = importlib.import_module("skillspector.graph").graph
    from skillspector.cleanup import cleanup_result

    rules = {"yara_rules_dir": yara_rules} if yara_rules else {}

    def report(state: Message) -> str:
        result = graph.invoke({"output_format": "json", **rules, **state})
        cleanup_result(result)
        return result.get("report_body") or ""

    warm_up(lambda path: report({"input_path": str(path), "use_llm": False}))
    return report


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
