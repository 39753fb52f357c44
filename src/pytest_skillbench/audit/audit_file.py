"""Writes an audit as terminal lines, Markdown or JSON, and reads its file back.

The file is read to keep its attestations, and to tell whether it is stale.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich.cells import set_cell_size

from pytest_skillbench.audit.checks import (
    ATTESTATIONS,
    SECTIONS,
    TITLES,
    Attestation,
    Audit,
    CheckStatus,
    Evidence,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text, write_atomically
from pytest_skillbench.model.text import and_more, counted, printable, shortened
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.lines import Line, wrapped
from pytest_skillbench.reports.markdown import code_span, escaped, table_row
from pytest_skillbench.reports.saving import check_report_paths

FORMAT = 1
STAMP = "skillbench-audit"

_STYLES = {CheckStatus.PASSED: "green", CheckStatus.FAILED: "red", CheckStatus.UNCHECKED: "yellow"}
_TERMINAL_EXAMPLES = 3
_STATUS_WIDTH = 13
_HOW_TO_ATTEST = (
    "Tick a box to attest, and say after the colon who did what. A refresh keeps the tick for as"
    " long as the corpus's digest stays the same."
)
_MAX_BYTES = 16 << 20
_STAMP_LINE = re.compile(rf"^[ \t]*<!-- {STAMP} (.*) -->[ \t]*$", re.MULTILINE)
_BOX = re.compile(r"\s*(?:[-*+]\s*)?\[([^\]]{0,9})\](?!\()\s*(.*)")
_TICKS = ("x", "X", "✓", "✔")


def audit_lines(audit: Audit, width: int) -> list[Line]:
    """Evidence is shown for failed checks only. The file has it all."""
    lines = wrapped(f"Audit of {audit.corpus}: {_scope(audit)}", width, "bold")
    for check in audit.checks:
        lines += _status_lines(check.status, check.title, width)
        if check.status is CheckStatus.FAILED:
            for evidence in check.evidence:
                sentence = _sentence(evidence, str, str, _TERMINAL_EXAMPLES)
                lines += wrapped(sentence, width, lead=_lead("") + "- ")
    for it in audit.attestations:
        lines += _status_lines(it.status, ATTESTATIONS[it.id], width)
    return [*lines, Line(_tally(audit), "bold")]


def _status_lines(status: CheckStatus, title: str, width: int) -> list[Line]:
    return wrapped(title, width, _STYLES[status], _lead(status))


def _lead(status: str) -> str:
    return set_cell_size(f"  {status}", _STATUS_WIDTH)


def audit_json(audits: Sequence[Audit]) -> str:
    document = {"format": FORMAT, "audits": [audit.model_dump(mode="json") for audit in audits]}
    return json.dumps(document, indent=2) + "\n"


def audit_markdown(audits: Sequence[Audit]) -> str:
    first = audits[0]
    commit = f", at commit {wording.commit(first.commit, first.dirty)}" if first.commit else ""
    blocks = [
        "# Benchmark audit",
        f"Written by `skillbench audit` on {first.audited_on}{commit}. A check is passed only"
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


class SavedAudit(Record):
    """What a file says about one corpus."""

    corpus: str
    digest: str
    failed: tuple[str, ...]
    attestations: tuple[Attestation, ...] = ()


def read_audits(path: Path) -> list[SavedAudit]:
    """Empty if there is no such file yet."""
    suffix = path.suffix.lower()
    if suffix not in (".md", ".json"):
        raise SetupError(f"Cannot tell the format of the audit {path}. End it in .md or .json.")
    text = read_text(path, _MAX_BYTES) if path.exists() else ""
    if not text.strip():
        return []
    try:
        recorded = list(_from_json(text, path) if suffix == ".json" else _from_markdown(text, path))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path} has invalid JSON: {error}. Repair it or move it away.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        recorded = []
    if not recorded:
        raise SetupError(
            f"Will not write over {path}: it is not an audit that skillbench wrote, or it is"
            " damaged. Repair it, move it away, or name another file with --report."
        )
    return recorded


def with_attestations(audit: Audit, recorded: Sequence[SavedAudit]) -> tuple[Audit, list[str]]:
    """Also gives the titles of those that lapsed because the corpus changed. Notes are kept."""
    attestations = {it: Attestation(id=it) for it in ATTESTATIONS}
    lapsed = []
    if before := _record_of(audit, recorded):
        for it in before.attestations:
            attestations[it.id] = it
            if it.status is CheckStatus.PASSED and before.digest != audit.digest:
                attestations[it.id] = Attestation(id=it.id, note=it.note)
                lapsed.append(ATTESTATIONS[it.id])
    return audit.model_copy(update={"attestations": tuple(attestations.values())}), lapsed


def write_audits(audits: Sequence[Audit], path: Path, recorded: Sequence[SavedAudit]) -> None:
    """``recorded`` is what the file holds now. An attestation in it is never dropped."""
    check_report_paths([path])
    for before in _not_covered(audits, recorded):
        if any(it.note or it.status is CheckStatus.PASSED for it in before.attestations):
            raise SetupError(
                f"{path} holds attestations for {before.corpus}, which this audit leaves out."
                " Audit that corpus too, or name another file with --report."
            )
    render = audit_json if path.suffix.lower() == ".json" else audit_markdown
    write_atomically(path, render(audits))


def staleness(audits: Sequence[Audit], path: Path, recorded: Sequence[SavedAudit]) -> list[str]:
    """Each way in which the file no longer says what a new audit finds."""
    if not recorded:
        return [f"{path} does not exist, or is empty."]
    causes = []
    for audit in audits:
        before = _record_of(audit, recorded)
        if before is None:
            causes.append(f"it does not cover {audit.corpus}")
        elif before.digest != audit.digest:
            causes.append(f"{audit.corpus} has changed since it was written")
        elif differing := set(before.failed) ^ {check.id for check in audit.failed}:
            titles = "; ".join(TITLES.get(it, it) for it in sorted(differing))
            causes.append(f"for {audit.corpus}, these have another result now: {titles}")
    return [f"{path} is stale: {cause}." for cause in causes]


def _record_of(audit: Audit, recorded: Sequence[SavedAudit]) -> SavedAudit | None:
    """By digest before name, so that renaming a corpus loses nothing."""

    def likeness(it: SavedAudit) -> tuple[bool, bool]:
        return it.digest == audit.digest, it.corpus == audit.corpus

    return max((it for it in recorded if any(likeness(it))), key=likeness, default=None)


def _not_covered(audits: Sequence[Audit], recorded: Sequence[SavedAudit]) -> list[SavedAudit]:
    covered = [_record_of(audit, recorded) for audit in audits]
    return [it for it in recorded if it not in covered]


def _from_json(text: str, path: Path) -> Iterator[SavedAudit]:
    document = json.loads(text)
    if document["format"] > FORMAT:
        raise SetupError(f"{path} was written by a later pytest-skillbench. Upgrade to read it.")
    for audit in document["audits"]:
        yield SavedAudit(
            corpus=audit["corpus"],
            digest=audit["digest"],
            failed=tuple(it["id"] for it in audit["checks"] if it["status"] == CheckStatus.FAILED),
            attestations=tuple(_json_attestation(it, path) for it in audit["attestations"]),
        )


def _json_attestation(entry: dict[str, object], path: Path) -> Attestation:
    title, status = ATTESTATIONS[str(entry["id"])], str(entry["status"]).strip().lower()
    if status not in (CheckStatus.PASSED, CheckStatus.UNCHECKED):
        raise SetupError(f'{path}: "{title}" has the status {status!r}. Use passed or unchecked.')
    return Attestation.model_validate(entry | {"status": status, "note": entry.get("note") or ""})


def _from_markdown(text: str, path: Path) -> Iterator[SavedAudit]:
    _, *pieces = _STAMP_LINE.split(re.sub(r"\r\n?", "\n", text))
    for stamp, section in zip(pieces[::2], pieces[1::2], strict=True):
        attestations = [_box(mark, words, path) for mark, words in _boxes(section)]
        yield SavedAudit.model_validate(json.loads(stamp) | {"attestations": attestations})


def _boxes(section: str) -> list[tuple[str, str]]:
    """Each box's mark and its words, which may run on over several lines."""
    boxes: list[tuple[str, list[str]]] = []
    for line in section.split("\n"):
        if box := _BOX.fullmatch(line):
            boxes.append((box[1].strip(), box[2].split()))
        elif boxes and not line.lstrip().startswith("## "):
            boxes[-1][1].extend(line.split())
    return [(mark, " ".join(words)) for mark, words in boxes]


def _box(mark: str, words: str, path: Path) -> Attestation:
    if mark and mark not in _TICKS:
        raise SetupError(f"{path}: cannot tell whether [{mark}] is a tick. Write [x] or [ ].")
    status = CheckStatus.PASSED if mark else CheckStatus.UNCHECKED
    for attestation_id, title in ATTESTATIONS.items():
        if words.casefold().startswith(title.casefold()):
            note = words[len(title) :].lstrip(":.,;- ")
            return Attestation(id=attestation_id, status=status, note=note)
    raise SetupError(
        f"{path}: a refresh would lose the box {words!r}. Each box must start with one of:"
        f" {'; '.join(ATTESTATIONS.values())}."
    )
