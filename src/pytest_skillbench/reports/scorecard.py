"""The JSON scorecard. It holds no sample text and no secret, so it can be a committed baseline."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.breakdowns import RISK_METRICS
from pytest_skillbench.analysis.context import FIXED_FPR, flag_everything
from pytest_skillbench.analysis.leaderboard import Leaderboard
from pytest_skillbench.analysis.metrics import COVERAGE, FLAG_RATE, METRICS, RIGHT_REASON, Tally
from pytest_skillbench.model.run import FORMAT, Experiment, Row
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.scanner_files import shorter_list

# Past this, folders stand for their files, so that a committed scorecard stays short.
_MAX_SCANNER_FILES = 40
# Keys of the scorecard and of its run that a baseline file leaves out.
_JUDGEMENT = frozenset(
    {"gates", "objections", "exit_code", "comparison", "rescans", "update_baseline"}
    | {"baseline", "baseline_id", "baseline_name", "flag_rate_change"}
)
_SET_UP = frozenset({*Experiment.model_fields, "corpus_digest", "scope", "policy"})
_UNIT_LISTS = ("units", "unlabelled_units", "variant_units")


def scorecard(assessment: Assessment) -> dict[str, Any]:
    whole = assessment.whole
    # A scorecard gets published, so it does not name the machine or the corpus's place on it.
    run = assessment.run.info.model_dump(
        mode="json", exclude={"provenance": {"host"}, "experiment": {"corpus": {"location"}}}
    )
    run["scanner"]["files"] = shorter_list(run["scanner"]["files"], _MAX_SCANNER_FILES)
    card = {
        "format": assessment.run.info.format,
        "run": run,
        "planned": assessment.planned_scans,
        "labels": {label.value: count for label, count in assessment.labels.items()},
        "presumed_labels": assessment.presumed,
        "outcomes": {outcome.value: count for outcome, count in assessment.outcomes.items()},
        "failures": {
            each.outcome.value: {"labels": each.labels, "reasons": each.reasons}
            for each in assessment.failures
        },
        "caveats": assessment.caveats,
        "scans": {"fresh": assessment.fresh, "reused": assessment.reused},
        "confusion": _confusion(whole),
        "metrics": {metric: asdict(assessment.rates[metric]) for metric in METRICS},
        COVERAGE: assessment.rates[COVERAGE].value,
        RIGHT_REASON: asdict(assessment.rates[RIGHT_REASON]),
        "three_way": asdict(assessment.three_way),
        "grade": assessment.grade.letter if assessment.grade else None,
        "context": _context(assessment),
        "facets": {
            facet: {value: _part(part, METRICS) for value, part in parts.items()}
            for facet, parts in assessment.facets.items()
        },
        "risks": {risk: _part(part, RISK_METRICS) for risk, part in assessment.risks.items()},
        "families": assessment.families.model_dump(mode="json") if assessment.families else None,
        "family_intervals": {
            metric: asdict(estimate)
            for metric in ("recall", "fpr")
            if whole.copies(metric) > assessment.run.info.experiment.repeats
            and (estimate := whole.estimate(metric))
        },
        "repeats": asdict(assessment.repeats) if assessment.repeats else None,
        "spending": asdict(assessment.spending),
        "gates": [asdict(gate) for gate in assessment.gates],
        "objections": assessment.objections,
        "exit_code": assessment.exit_code,
    }
    if calls := assessment.spending.calls:
        card["calls"] = {"live": calls.live, "replayed": calls.replayed}
    if corrected := assessment.corrected:
        card["corrections"] = {
            "relabelled": corrected.relabelled,
            "excluded": corrected.excluded,
            "published": _part(corrected.published, METRICS),
        }
    if holdout := assessment.holdout:
        card["holdout"] = {
            "dev": _part(holdout.dev, METRICS),
            "holdout": _part(holdout.held_out, METRICS),
            "gaps": [asdict(gap) for gap in holdout.gaps],
        }
    if found := assessment.robustness:
        card["robustness"] = {
            **{metric: asdict(rate) for metric, rate in found.rates.items()},
            "deterministic": found.deterministic,
            "brittle_rules": sorted(found.vanished),
            "variants": {name: asdict(effect) for name, effect in found.effects.items()},
        }
    if unlabelled := assessment.unlabelled:
        rules = {rule: _flags(part) for rule, part in unlabelled.by_rule.items()}
        card["unlabelled"] = {"units": unlabelled.units, **_flags(unlabelled.whole), "rules": rules}
        if change := unlabelled.change:
            card["flag_rate_change"] = {
                "paired": change.units,
                "base": change.base,
                "head": change.head,
                "newly_flagged": change.moved_to(True),
                "cleared": change.moved_to(False),
                "unscored": change.moved_to(None),
            }
    if assessment.comparison:
        card["comparison"] = assessment.comparison.model_dump(mode="json")
    card["units"] = list(_units(assessment, assessment.run.rows))
    for key, rows in (
        ("unlabelled_units", assessment.run.unlabelled_rows),
        ("variant_units", assessment.run.variant_rows),
    ):
        if rows:
            card[key] = list(_units(assessment, rows))
    return card


def scorecard_text(assessment: Assessment) -> str:
    """Indented, but with one unit on each line."""
    card = scorecard(assessment)
    units = _take_units(card)
    return _with_units(json.dumps(card, indent=2), units)


def baseline_text(assessment: Assessment) -> str:
    """A scorecard to commit, whose diff shows what changed and little else.

    It leaves out how the run was judged and the ids of its scans, which are new after any edit.
    What differs between any two runs shares a few lines. It never names a held-out unit.
    """
    if assessment.names_holdout:
        scope = assessment.run.info.scope.model_copy(update={"names_holdout": False})
        assessment = assess(assessment.run.with_info(scope=scope))
    card = {key: it for key, it in scorecard(assessment).items() if key not in _JUDGEMENT}
    units = _take_units(card)
    for unit in chain(*units.values()):
        unit.pop("scan", None)
    run = card["run"] = {key: it for key, it in card["run"].items() if key not in _JUDGEMENT}
    this_run = _take_line(run, [key for key in run if key not in _SET_UP])
    effort = _take_line(card, ["scans", "calls", "spending"])
    build = _take_line(run["scanner"], ["source_hash", "fingerprint", "surroundings"])
    # No string holds a raw line break, so these are found only where they are meant.
    figures = (
        json.dumps(card, indent=2)
        .replace('\n  "run": {', f'\n  {effort},\n  "run": {{\n    {this_run},', 1)
        .replace('\n    "scanner": {', f'\n    "scanner": {{\n      {build},', 1)
    )
    return _with_units(figures, units)


def _take_line(table: dict[str, Any], keys: list[str]) -> str:
    return json.dumps({key: table.pop(key) for key in keys if key in table})[1:-1]


def _take_units(card: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    return {key: card.pop(key) for key in _UNIT_LISTS if key in card}


def _with_units(figures: str, lists: dict[str, list[dict[str, Any]]]) -> str:
    text = figures[:-2]
    for key, units in lists.items():
        # JSON escapes the quotes inside a string, so this text occurs only between two units.
        listed = json.dumps(units)[1:-1].replace('}, {"id": ', '},\n    {"id": ')
        text += f',\n  "{key}": [\n    {listed}\n  ]'
    return text + "\n}\n"


def leaderboard_text(board: Leaderboard) -> str:
    """Each run's scorecard, less its units, and the test of each gap."""
    entries = []
    for entrant in board.entrants:
        entry = {"rank": entrant.rank, **scorecard(entrant.assessment)}
        del entry["format"]
        _take_units(entry)
        entries.append(entry)
    gaps = [
        {
            "metric": lead.metric,
            "leader": lead.leader.assessment.run.info.id,
            "other": lead.other.assessment.run.info.id,
            **lead.change.model_dump(include={"units", "delta", "p_value"}),
            "significant": lead.significant,
        }
        for lead in board.leads
    ]
    document = {"format": FORMAT, "leaderboard": entries, "gaps": gaps}
    return json.dumps(document | {"overlaps": [*map(asdict, board.overlaps)]}, indent=2) + "\n"


def _confusion(part: Tally) -> dict[str, int]:
    return {"tp": part.tp, "fp": part.fp, "tn": part.tn, "fn": part.fn}


def _part(part: Tally, metrics: tuple[str, ...]) -> dict[str, Any]:
    return {
        "planned": part.planned,
        "confusion": _confusion(part),
        "metrics": {metric: asdict(part.rate(metric)) for metric in metrics},
    }


def _flags(part: Tally) -> dict[str, Any]:
    return {"flagged": part.fp, "unscored": part.unscored, FLAG_RATE: asdict(part.rate(FLAG_RATE))}


def _context(assessment: Assessment) -> dict[str, Any]:
    curves = assessment.curves
    return {
        "flag_everything": flag_everything(assessment.whole),
        "prevalence": assessment.prevalence,
        "precision_at_prevalence": asdict(assessment.precision_at_prevalence),
        "roc_auc": curves.roc_auc if curves else None,
        "pr_auc": curves.pr_auc if curves else None,
        "fixed_fpr": FIXED_FPR,
        "recall_at_fixed_fpr": curves.recall_at_fixed_fpr if curves else None,
    }


def _units(assessment: Assessment, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """A key that would be empty is left out, except for ``verdict`` and ``as_expected``."""
    categories, has_repeats = set(assessment.facets), assessment.run.info.experiment.repeats > 1
    for row in rows:
        unit, result = row.unit, row.result
        entry: dict[str, Any] = {"id": unit.id, "label": unit.label, "outcome": result.outcome}
        if isinstance(result, Scored):
            entry["verdict"] = result.verdict
            if result.score is not None:
                entry["score"] = result.score
            if result.caveats:
                entry["caveats"] = result.caveats
        else:
            entry |= {"verdict": None, "reason": result.reason}
        facets = unit.facets
        if not unit.in_headline:
            facets = dict(facets)  # the categories are those of the headline
        elif not isinstance(facets, dict) or not categories.issuperset(facets):
            facets = {name: values for name, values in facets.items() if name in categories}
        for key, value in (
            ("repeat", has_repeats and row.repeat),
            ("rules", row.rules),
            ("facets", facets),
            ("family", unit.family),
            ("digest", unit.digest),
            ("scan", row.scan_id),
            ("answers", row.effort and row.effort.answers),
            ("presumed", unit.presumed),
            ("variant", unit.variant),
            ("original", unit.original),
        ):
            if value:
                entry[key] = value
        if unit.expect:
            entry["as_expected"] = row.as_expected
        yield entry
