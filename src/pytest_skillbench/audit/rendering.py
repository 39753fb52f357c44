"""Audits as terminal lines, as Markdown and as JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_skillbench.audit.checks import (
    ATTESTATIONS,
    SECTIONS,
    Attestation,
    Audit,
    CheckStatus,
    Evidence,
)
from pytest_skillbench.model.text import and_more, counted, printable, shortened
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.lines import Line, wrapped
from pytest_skillbench.reports.markdown import code_span, escaped, table_row

FORMAT = 1
STAMP = "skillbench-audit"

_STYLES = {CheckStatus.PASSED: "green", CheckStatus.FAILED: "red", CheckStatus.UNCHECKED: "yellow"}
_TERMINAL_EXAMPLES = 3
_HOW_TO_ATTEST = (
    "Tick a box to attest, and say after the colon who did what. A refresh keeps the tick for as"
    " long as the corpus's digest stays the same."
)


def audit_lines(audit: Audit, width: int) -> list[Line]:
    """Evidence is shown for failed checks only. The file has it all."""
    lines = wrapped(f"Audit of {audit.corpus}: {_scope(audit)}", width, "bold")
    for check in audit.checks:
        lines += wrapped(check.title, width, _STYLES[check.status], f"  {check.status:<11}")
        if check.status is CheckStatus.FAILED:
            for evidence in check.evidence:
                sentence = _sentence(evidence, str, str, _TERMINAL_EXAMPLES)
                lines += wrapped(sentence, width, lead=f"{'- ':>15}")
    for it in audit.attestations:
        lines += wrapped(ATTESTATIONS[it.id], width, _STYLES[it.status], f"  {it.status:<11}")
    return [*lines, Line(_tally(audit), "bold")]


def audit_json(audits: Sequence[Audit]) -> str:
    document = {"format": FORMAT, "audits": [audit.model_dump(mode="json") for audit in audits]}
    return json.dumps(document, indent=2) + "\n"


def audit_markdown(audits: Sequence[Audit]) -> str:
    commit = f", at commit `{audits[0].commit}`" if audits[0].commit else ""
    blocks = [
        "# Benchmark audit",
        f"Written by `skillbench audit` on {audits[0].audited_on}{commit}. A check is passed only"
        " if it ran. A refresh replaces all but the attestations.",
        *([_roll_up(audits)] if len(audits) > 1 else ()),
        *(block for audit in audits for block in _corpus(audit)),
    ]
    return "\n\n".join(blocks) + "\n"


def _corpus(audit: Audit) -> Iterator[str]:
    yield f"## {escaped(audit.corpus)}"
    yield _stamp(audit)
    facts = {
        "Result": f"**{_tally(audit)}**",
        "Size": _scope(audit),
        "Digest": _code(audit.digest),
        "Revision": audit.revision and _code(audit.revision),
        "Source": audit.citation and escaped(audit.citation),
    }
    yield "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact)
    for section, check_ids in SECTIONS.items():
        yield f"### {section}"
        yield "\n".join(
            line
            for check in audit.checks
            if check.id in check_ids
            for line in (
                f"- {_status(check.status)}: {check.title}",
                *(f"  - {_sentence(it, escaped, _code)}" for it in check.evidence),
            )
        )
        if section == "Leaks" and audit.guessers:
            yield from _guessers(audit)
    yield "### Attestations"
    yield _HOW_TO_ATTEST
    yield "\n".join(map(_check_box, audit.attestations))


def _stamp(audit: Audit) -> str:
    failed = [check.id for check in audit.failed]
    text = json.dumps({"corpus": audit.corpus, "digest": audit.digest, "failed": failed})
    # Within a comment, a name must not be able to close it.
    return "<!-- {} {} -->".format(STAMP, text.replace("<", r"\u003c").replace(">", r"\u003e"))


def _guessers(audit: Audit) -> Iterator[str]:
    yield "Balanced accuracy of a guesser that sees one thing only, cross-validated. Chance is 0.5."
    rows = [(it.feature, f"{it.unblinded:.3f}", f"{it.blinded:.3f}") for it in audit.guessers]
    yield _table(("It sees", "Before blinding", "After blinding"), rows)


def _roll_up(audits: Sequence[Audit]) -> str:
    def row(audit: Audit) -> list[str]:
        sizes = (sum(audit.labels.values()), audit.effective_size)
        sections = (_section_status(audit, check_ids) for check_ids in SECTIONS.values())
        return [escaped(audit.corpus), *(f"{size:,}" for size in sizes), *sections, _tally(audit)]

    return _table(("Corpus", "Units", "Independent", *SECTIONS, "Checks"), map(row, audits))


def _section_status(audit: Audit, check_ids: Iterable[str]) -> str:
    statuses = [check.status for check in audit.checks if check.id in check_ids]
    if failed := statuses.count(CheckStatus.FAILED):
        return f"**{failed} failed**"
    passed = statuses.count(CheckStatus.PASSED)
    return f"{passed} of {len(statuses)} passed" if passed else CheckStatus.UNCHECKED


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(table_row, (header, ["---"] * len(header), *rows)))


def _check_box(attestation: Attestation) -> str:
    tick = "x" if attestation.status is CheckStatus.PASSED else " "
    # The note is its author's own Markdown, and is read back as it stands.
    return f"- [{tick}] {ATTESTATIONS[attestation.id]}: {printable(attestation.note)}".rstrip()


def _status(status: CheckStatus) -> str:
    return f"**{status}**" if status is CheckStatus.FAILED else status


def _sentence(
    evidence: Evidence,
    as_text: Callable[[str], str],
    as_name: Callable[[str], str],
    limit: int | None = None,
) -> str:
    if not evidence.examples:
        return as_text(evidence.text)
    names = [as_name(name) for name in evidence.examples[:limit]]
    names += and_more(len(evidence.examples) - len(names) + evidence.more)
    return f"{as_text(evidence.text)}: {', '.join(names)}"


def _code(text: str) -> str:
    return code_span(printable(shortened(text, 300)))


def _scope(audit: Audit) -> str:
    units = counted(sum(audit.labels.values()), "unit")
    return f"{units} ({wording.by_label(audit.labels)}), {audit.effective_size:,} independent"


def _tally(audit: Audit) -> str:
    return ", ".join(f"{audit.count(status)} {status}" for status in CheckStatus)
