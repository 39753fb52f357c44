"""A choice as one document, for the terminal, Markdown and HTML."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

from pytest_skillbench.analysis.breakdowns import value_names, weakest_first
from pytest_skillbench.analysis.metrics import REVIEW, Rate
from pytest_skillbench.choose.choice import Choice, Estimate, Need
from pytest_skillbench.choose.evidence import Answers, unused_name
from pytest_skillbench.model.combination import Combination
from pytest_skillbench.model.run import PerScan
from pytest_skillbench.model.text import counted, dollars
from pytest_skillbench.model.unit import count_labels
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.document import (
    Block,
    Chart,
    Code,
    Document,
    Fact,
    Facts,
    Paragraph,
    ReportTable,
    sections,
)
from pytest_skillbench.reports.results import gates
from pytest_skillbench.reports.wording import (
    by_label,
    duration,
    figure,
    positives_name,
    with_interval,
)

_CATEGORIES = 8


def choice_document(choice: Choice) -> Document:
    evidence, info = choice.evidence, choice.chosen.assessment.run.info
    return Document(
        title=f"Which scanner to deploy, from {info.corpus.name}",
        subtitle=f"{evidence.criteria.prevalence * 100:g}% of uploads are taken to be "
        f"{positives_name(info)}.",
        notices=[*_notices(choice)],
        sections=sections(
            ("Profile for scanners.toml", _profile(choice)),
            ("On families that the search did not see", _figures(choice)),
            ("What it misses there", _misses(choice.chosen)),
            ("Trade-off", _trade_off(choice)),
            ("Evidence", [_evidence(choice)]),
            ("Proof", [*gates(choice.chosen.assessment), *_conclusion(choice)]),
        ),
    )


def _notices(choice: Choice) -> Iterator[str]:
    evidence = choice.evidence
    if not choice.is_proven:
        yield "The gates are not proven for this choice."
    if evidence.left_out:
        yield f"Left out {counted(evidence.left_out, 'unit')} that some of the runs lack."
    for run in evidence.runs:
        if run.scope.filters:
            yield f"The run of {run.scanner.name} was narrowed by {' '.join(run.scope.filters)}."


def _name(rule: Combination) -> str:
    return (" and " if rule.kind == "all" else " or ").join(map(str, rule.members))


def _profile(choice: Choice) -> Iterator[Block]:
    rule, evidence, lines = choice.chosen.rule, choice.evidence, []
    quoted = partial(json.dumps, ensure_ascii=False)
    for member in rule.members:
        if it := evidence.ignoring.get(member.name):
            lines += [f"[scanners.{quoted(member.name)}]", f"extends = {quoted(it.parent)}"]
            lines += [f"ignore_rules = {quoted(it.rules)}", ""]
    members = quoted([*map(str, rule.members)])
    name = unused_name("chosen", evidence)
    yield Code([*lines, f"[scanners.{name}]", f"{rule.kind} = {members}"])
    if choice.evidence.criteria.policy.positive != "malicious":
        yield Paragraph("Run it with --skillbench-positive=suspicious.")
    if choice.picks.may_be_luck:
        yield Paragraph("A combination caught more in the search, but that gain may be luck.")


def _compared(choice: Choice) -> dict[str, Estimate]:
    others = {"best single scanner": choice.single, "best combination": choice.combination}
    differing = {role: it for role, it in others.items() if it and it is not choice.chosen}
    return {"choice": choice.chosen} | differing


def _figures(choice: Choice) -> Iterator[Block]:
    compared = _compared(choice)
    names = [Fact(role.capitalize(), _name(it.rule)) for role, it in compared.items()]
    if choice.single is choice.chosen:
        names.insert(1, Fact("Best single scanner", "the same"))
    yield Facts(names)
    assessments = [it.assessment for it in compared.values()]
    rates: dict[str, list[Rate]] = {
        "recall": [it.rates["recall"] for it in assessments],
        "false-positive rate": [it.rates["fpr"] for it in assessments],
        "review load": [it.review for it in assessments],
    }
    rows, has_unscored = [], any(it.unscored for it in assessments)
    for name, each in rates.items():
        rows.append([name, *map(with_interval, each)])
        rows += [[f"{name}, worst case", *(figure(it.worst) for it in each)]] * has_unscored
    rows += [["unscored", *(f"{it.unscored:,}" for it in assessments)]] * has_unscored
    rows.append(["cost of an upload", *(_price(it.per_upload) for it in compared.values())])
    yield ReportTable("", ["", *compared], rows, note="In brackets are 95% intervals.", wide=True)


def _price(price: PerScan) -> str:
    time = "unknown time" if price.seconds is None else duration(price.seconds)
    return f"{time}, {'unknown price' if price.cost is None else dollars(price.cost)}"


def _misses(chosen: Estimate) -> Iterator[Block]:
    assessment, whole = chosen.assessment, chosen.assessment.whole
    unscored = f", and has no verdict on {whole.unscored_positives:,}" * bool(
        whole.unscored_positives
    )
    plain = " The corpus has no categories to sort them by." * bool(
        whole.fn and not assessment.main_facets
    )
    yield Paragraph(f"It misses {whole.fn:,} of {whole.positives:,}{unscored}.{plain}")
    for facet in assessment.main_facets:
        names = value_names(assessment.run, facet)
        rows = [
            (f"{value} {names.get(value, '')}".strip(), f"{it.fn:,}", f"{it.positives:,}")
            for value, it in weakest_first(assessment.facets[facet])
            if it.fn
        ]
        more = f"And {len(rows) - _CATEGORIES:,} more." * (len(rows) > _CATEGORIES)
        if rows:
            yield ReportTable("", (facet, "missed", "of"), rows[:_CATEGORIES], note=more)


def _point(estimate: Estimate) -> tuple[float, float]:
    """The review load and the recall, in the worst case."""
    load, recall = estimate.assessment.review.worst, estimate.assessment.rates["recall"].worst
    assert load is not None
    assert recall is not None
    return load, recall


def _trade_off(choice: Choice) -> Iterator[Block]:
    load, recall = _point(choice.chosen)
    unbeaten = (it for it in choice.curve if _point(it)[0] < load or _point(it)[1] > recall)
    curve = sorted([choice.chosen, *unbeaten], key=_point)
    rows = [
        (_name(it.rule) + " (choice)" * (it is choice.chosen), *map(figure, _point(it)))
        for it in curve
    ]
    note = "The search's picks for other budgets, unless the choice beats them on both counts."
    note += " Unscored units are at their worst." * any(it.assessment.unscored for it in curve)
    points = [("other budgets", *_point(it)) for it in curve]
    points += [(role, *_point(it)) for role, it in _compared(choice).items()]
    limits = (it.limit for it in choice.gates if it.metric == REVIEW and not it.facet)
    table = ReportTable("", ("", "review load", "recall"), rows, note=note)
    yield Chart(charts.trade_off(points, min(limits, default=None)), table)


def _evidence(choice: Choice) -> Facts:
    evidence = choice.evidence
    where = "the holdout: " * evidence.is_holdout
    tried = counted(choice.picks.tried, "candidate")
    return Facts(
        [
            Fact("Runs", [f"{it.scanner.name} {it.id}" for it in evidence.runs]),
            *(
                Fact(name, f"{it.parent} without {', '.join(it.rules)}")
                for name, it in evidence.ignoring.items()
            ),
            Fact("Searched", f"{tried}, on {_units(evidence.searched)}"),
            Fact("Estimated on", where + _units(evidence.unseen)),
        ]
    )


def _units(answers: Sequence[Answers]) -> str:
    return by_label(count_labels({it.unit.id: it.unit.label for it in answers}.values())) + " units"


def _conclusion(choice: Choice) -> Iterator[Block]:
    if choice.is_proven:
        yield Paragraph("Proven: each gate holds across its whole 95% interval.", "good")
    else:
        yield Paragraph("Not proven: a gate must hold across its whole 95% interval.", "bad")
        yield from (Paragraph(_need(it)) for it in choice.needs)


def _need(need: Need) -> str:
    kind = "malicious" if need.gate.metric == "recall" else "benign"
    amount = f"about {need.needs:,} {kind} skills"
    if not need.if_faultless:
        return f"At this rate, {amount} would prove {need.gate.text}. The runs have {need.has:,}."
    broken = f"At this rate, no number of skills would prove {need.gate.text}."
    if need.needs <= need.has:
        return f"{broken} It takes a better scanner, or a looser gate."
    return f"{broken} With no mistake on them, {amount} would. The runs have {need.has:,}."
