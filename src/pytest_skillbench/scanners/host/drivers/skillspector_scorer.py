"""Has SkillSpector's own scorer judge a stored report again, without some of its rules."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable
from typing import Any

from ..warm_up import go_offline
from ..wire import Message
from .skillspector import REPORT_MODULE, SCORED


def start(options: Message) -> Callable[[Message], Message]:
    go_offline()
    module = importlib.import_module(REPORT_MODULE)
    scorer, edges = module._compute_risk_score, [it[0] for it in module._RISK_SEVERITY_BANDS]
    from skillspector.models import Finding

    def rescore(question: Message) -> Message:
        """The score and recommendation without each list of rules, and where its bands start."""
        report = json.loads(question["report"])
        findings = [Finding(message="", **fields) for fields in _scored(report)]
        has_scripts, answers = report["metadata"]["has_executable_scripts"], []
        # With no finding at all, it still says CAUTION of a unit that it could not read in full.
        state = {"analysis_completeness": report["analysis_completeness"], "use_llm": False}
        mildest = module.report({**state, "findings": []})["risk_recommendation"]
        for rules in question["without"]:
            left = [each for each in findings if each.rule_id not in rules]
            score, _, said = scorer(left, has_scripts, report["components"])
            answers.append([score, mildest if said == "SAFE" else said])
        return {"answers": answers, "edges": edges}

    return rescore


def _scored(report: Message) -> Any:
    """What the scorer was given. A report that our driver has not added to has only its issues."""
    if SCORED in report:
        return report[SCORED]
    return [
        {
            "rule_id": issue["id"],
            "severity": issue["severity"],
            "confidence": issue["confidence"],
            "file": issue["location"]["file"],
        }
        for issue in report["issues"]
    ]
