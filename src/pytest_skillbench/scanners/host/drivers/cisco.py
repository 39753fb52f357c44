"""Calls Cisco's skill-scanner, from 2.0.0 on, as its command line does.

An argument is passed only if it is needed, since older versions lack several.
"""

from __future__ import annotations

import asyncio
import copy
import functools
import importlib.util
import inspect
import json
import logging.handlers
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..warm_up import go_offline, warm_up
from ..wire import Message


def preload(options: Message) -> tuple[Any, list[Any], Message]:
    """The policy, core analyzers and rules: nearly all of the start-up, and no thread yet."""
    return _compile(json.dumps(options, sort_keys=True))


@functools.cache
def _compile(options_json: str) -> tuple[Any, list[Any], Message]:
    options = json.loads(options_json)
    if options["offline"]:
        go_offline()
    from skill_scanner.core.analyzer_factory import build_analyzers
    from skill_scanner.core.scanner import SkillScanner

    if options["model"]:
        importlib.import_module("litellm")  # or the first scan would pay for it
    policy = _policy(options)
    packs = {}
    if options["rule_packs"]:
        from skill_scanner.data import resolve_rule_packs

        packs["extra_rules_dirs"] = resolve_rule_packs(options["rule_packs"])
    core = build_analyzers(policy, custom_yara_rules_path=options.get("custom_rules"), **packs)
    if "rule_registry" not in inspect.signature(SkillScanner).parameters:
        return policy, core, {}
    from skill_scanner.core.rule_registry import PackLoader

    return policy, core, {"rule_registry": PackLoader().build_registry()}


def _policy(options: Message) -> Any:
    from skill_scanner.core.scan_policy import ScanPolicy

    if "policy_file" in options:
        policy = ScanPolicy.from_yaml(options["policy_file"])
    elif options["policy"]:
        policy = ScanPolicy.from_preset(options["policy"])
    else:
        policy = ScanPolicy.default()
    if options["cel_mode"]:
        from skill_scanner.core.cel.models import CelMode

        policy.cel.mode = CelMode(options["cel_mode"])
    if options.get("adjudicate"):
        policy.adjudicator.enabled = True
    return policy


def start(options: Message) -> Callable[[str], Message]:
    policy, core, rules = preload(options)
    from skill_scanner.core.scanner import SkillScanner

    # This starts threads and a helper process, so it must come after the fork.
    scanner = SkillScanner(analyzers=list(core), policy=policy, **rules)
    warm_up(scanner.scan_skill)
    for analyzer in _optional_analyzers(options, policy, core):
        scanner.add_analyzer(analyzer)
    review = _meta_review(scanner, policy, options["lenient"]) if options.get("meta") else None

    # A failed OSV look-up is only logged, and the report then looks whole.
    osv_log = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    osv_log.setLevel(logging.WARNING)
    logging.getLogger("skill_scanner.core.analyzers.osv_analyzer").addHandler(osv_log)

    def scan(path: str) -> Message:
        osv_log.flush()
        result = scanner.scan_skill(Path(path), lenient=options["lenient"])
        for warning in (record.getMessage() for record in osv_log.buffer):
            if warning.startswith("OSV query failed"):
                result.analyzers_failed.append({"analyzer": "osv_analyzer", "error": warning})
        if review is not None and result.findings:
            review(Path(path), result)
        report = result.to_dict()
        add_file_lines(report["findings"], Path(path, "SKILL.md"))
        return {"report": json.dumps(report, default=str)}

    return scan


def add_file_lines(findings: list[Message], manifest: Path) -> None:
    """Older versions number most lines of SKILL.md from the end of its front matter.

    A finding gets ``line_in_file`` only if its snippet is there, and not on the line that it names.
    """
    placed = [it for it in findings if it["file_path"] == manifest.name and it["line_number"]]
    if not placed or not manifest.is_file():
        return
    text = manifest.read_text(encoding="utf-8-sig", errors="replace")
    front_matter = re.match(r"\s*---.*?\n---\s*\n", text, re.DOTALL)
    offset = front_matter[0].count("\n") if front_matter else 0
    lines = dict(enumerate(text.split("\n"), 1))
    for each in placed:
        line, quoted = each["line_number"], (each["snippet"] or "").strip().partition("\n")[0]
        if quoted not in lines.get(line, "") and quoted in lines.get(line + offset, ""):
            each["line_in_file"] = line + offset


def _optional_analyzers(options: Message, policy: Any, core: list[Any]) -> list[Any]:
    """Built after the fork, since the model's analyzer holds the key."""
    from skill_scanner.core.analyzer_factory import build_analyzers

    without_rules = copy.deepcopy(policy)
    without_rules.analyzers.static = False  # the slow one, which we already have
    switches = {
        "use_behavioral": options["behavioral"],
        "use_trigger": options["trigger"],
        "use_osv": options["osv"],
        "use_llm": options["model"],
    }
    wanted = {name: True for name, on in switches.items() if on}
    passes = {"llm_decompose": True} if options.get("decompose") else {}
    analyzers = build_analyzers(
        without_rules, llm_consensus_runs=options.get("consensus_runs", 1), **wanted, **passes
    )
    added = [each for each in analyzers if type(each) not in map(type, core)]
    if len(added) < len(wanted):  # it only logs that, and would scan without
        loaded = ", ".join(each.get_name() for each in added) or "none"
        raise RuntimeError(f"Of the analyzers for {', '.join(wanted)}, it could load {loaded}.")
    return added


def _meta_review(scanner: Any, policy: Any, lenient: bool) -> Callable[[Path, Any], None]:
    """The step that ``--enable-meta`` adds. Unlike the command line, it reports its failure."""
    from skill_scanner.core.analyzers import meta_analyzer

    limit = policy.llm_analysis.max_output_tokens
    if importlib.util.find_spec("skill_scanner.llm_token_options"):
        from skill_scanner.llm_token_options import resolve_llm_max_tokens

        limit = resolve_llm_max_tokens(None, meta=True, default=limit)
    model = os.getenv("SKILL_SCANNER_META_LLM_MODEL") or os.environ["SKILL_SCANNER_LLM_MODEL"]
    # Older versions hand the name to LiteLLM as it is, which then knows no route for it.
    routes = hasattr(meta_analyzer, "normalize_litellm_model_for_provider")
    if not routes and os.environ["SKILL_SCANNER_LLM_PROVIDER"] == "openai-compatible":
        model = "openai/" + model.removeprefix("openai/")
    analyzer = meta_analyzer.MetaAnalyzer(
        model=model,
        api_key=os.getenv("SKILL_SCANNER_LLM_API_KEY"),
        base_url=os.getenv("SKILL_SCANNER_LLM_BASE_URL"),
        max_tokens=limit,
        policy=policy,
    )

    def review(path: Path, result: Any) -> None:
        skill = scanner.loader.load_skill(path, lenient=lenient)
        try:
            opinion = asyncio.run(
                analyzer.analyze_with_findings(
                    skill=skill, findings=result.findings, analyzers_used=result.analyzers_used
                )
            )
        except Exception as error:
            result.analyzers_failed.append({"analyzer": "meta_analyzer", "error": repr(error)})
            return
        findings = meta_analyzer.apply_meta_analysis_to_results(
            original_findings=result.findings, meta_result=opinion, skill=skill
        )
        result.findings = [f for f in findings if not f.metadata.get("meta_false_positive")]
        result.analyzers_used.append("meta_analyzer")
        if hasattr(meta_analyzer, "merge_meta_analyzer_usage"):
            meta_analyzer.merge_meta_analyzer_usage(result, analyzer)
        result.scan_metadata["meta_risk_assessment"] = opinion.overall_risk_assessment

    return review
