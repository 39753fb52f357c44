"""Describes an audit, writes it as Markdown or JSON, and reads that file back.

The file is read to keep its attestations, and to tell whether it is stale.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_skillbench.audit.checks import (
    ATTESTATIONS,
    SECTIONS,
    TITLES,
    Attestation,
    Audit,
    Check,
    Evidence,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text, write_atomically
from pytest_skillbench.model.text import and_more, counted, printable, shortened
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.document import (
    Block,
    Bullets,
    CheckStatus,
    Document,
    Fact,
    Item,
    Paragraph,
    RawMarkdown,
    ReportTable,
    Section,
    facts,
)
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.reports.saving import check_report_paths

FORMAT = 1
STAMP = "skillbench-audit"


_TERMINAL_EXAMPLES = 3
_ROOM_FOR_NAMES = 700  # Markdown cuts a longer sentence, and with it the count of the rest
_HOW_TO_ATTEST = (
    "Tick a box to attest, and say after the colon who did what. A refresh keeps the tick for as"
    " long as the corpus's digest stays the same."
)
_MAX_BYTES = 16 << 20
_STAMP_LINE = re.compile(rf"^[ \t]*<!-- {STAMP} (.*) -->[ \t]*$", re.MULTILINE)
_BOX = re.compile(r"\s*(?:[-*+]\s*)?\[([^\]]{0,9})\](?!\()\s*(.*)")
_TICKS = ("x", "X", "✓", "✔")


def audit_summary(audit: Audit, lapsed: Sequence[str]) -> Section:
    """For the terminal: every check, with evidence only for those that failed."""
    blocks: list[Block] = [
        *(_check(it, _TERMINAL_EXAMPLES, evidence=it in audit.failed) for it in audit.checks),
        *(_item(it.status, ATTESTATIONS[it.id]) for it in audit.attestations),
        Paragraph(_tally(audit)),
        *(
            Paragraph(f'The corpus has changed, so "{it}" no longer holds.', "warn")
            for it in lapsed
        ),
    ]
    return Section(f"Audit of {audit.corpus}: {_scope(audit)}", blocks)


def audit_json(audits: Sequence[Audit]) -> str:
    document = {"format": FORMAT, "audits": [audit.model_dump(mode="json") for audit in audits]}
    return json.dumps(document, indent=2) + "\n"


def audit_markdown(audits: Sequence[Audit]) -> str:
    first = audits[0]
    commit = f", at commit {wording.commit(first.commit, first.dirty)}" if first.commit else ""
    subtitle = (
        f"Written by skillbench audit on {first.audited_on}{commit}. A check is passed only if it"
        " ran. A refresh replaces all but the attestations."
    )
    parts = [Section("", [_roll_up(audits)])] if len(audits) > 1 else []
    parts += [section for audit in audits for section in _corpus(audit)]
    return markdown(Document("Benchmark audit", subtitle, sections=parts), whole=True)


def _corpus(audit: Audit) -> Iterator[Section]:
    about = facts(
        Fact("Result", _tally(audit)),
        Fact("Size", _scope(audit)),
        Fact("Digest", audit.digest),
        Fact("Revision", audit.revision or ""),
        Fact("Source", audit.citation or ""),
    )
    yield Section(audit.corpus, [_stamp(audit), *about])
    for title, check_ids in SECTIONS.items():
        blocks: list[Block] = [_check(it) for it in audit.checks if it.id in check_ids]
        if title == "Leaks" and audit.guessers:
            blocks.append(_guessers(audit))
        yield Section(title, blocks, is_subsection=True)
    boxes = RawMarkdown("\n".join(map(_check_box, audit.attestations)))
    yield Section("Attestations", [Paragraph(_HOW_TO_ATTEST), boxes], is_subsection=True)


def _check(check: Check, examples: int | None = None, *, evidence: bool = True) -> Item:
    sentences = [_sentence(it, examples) for it in check.evidence if evidence]
    return _item(check.status, check.title, [Bullets(sentences)] if sentences else [])


def _item(status: CheckStatus, title: str, blocks: Sequence[Block] = ()) -> Item:
    return Item(status.ljust(len(CheckStatus.UNCHECKED)), title, blocks, status.tone)


def _sentence(evidence: Evidence, examples: int | None) -> str:
    names = [shortened(name, 300) for name in evidence.examples[:examples]]
    while sum(map(len, names)) > _ROOM_FOR_NAMES:
        names.pop()
    names += and_more(len(evidence.examples) - len(names) + evidence.more)
    return f"{evidence.text}: {', '.join(names)}" if names else evidence.text


def _stamp(audit: Audit) -> RawMarkdown:
    """A comment with what ``read_audits`` needs to tell whether the file is stale."""
    failed = [check.id for check in audit.failed]
    text = json.dumps({"corpus": audit.corpus, "digest": audit.digest, "failed": failed})
    # Within a comment, a name must not be able to close it.
    text = text.replace("<", r"\u003c").replace(">", r"\u003e")
    return RawMarkdown(f"<!-- {STAMP} {text} -->")


def _guessers(audit: Audit) -> ReportTable:
    rows = [(it.feature, f"{it.unblinded:.3f}", f"{it.blinded:.3f}") for it in audit.guessers]
    note = "Balanced accuracy of a guesser that sees one thing only, cross-validated."
    header = ("It sees", "Before blinding", "After blinding")
    return ReportTable("", header, rows, note=f"{note} Chance is 0.5.")


def _roll_up(audits: Sequence[Audit]) -> ReportTable:
    def row(audit: Audit) -> list[str]:
        sizes = (sum(audit.labels.values()), audit.effective_size)
        sections = (_section_status(audit, check_ids) for check_ids in SECTIONS.values())
        return [audit.corpus, *(f"{size:,}" for size in sizes), *sections, _tally(audit)]

    header = ("Corpus", "Units", "Independent", *SECTIONS, "Checks")
    return ReportTable("", header, [*map(row, audits)], len(header))


def _section_status(audit: Audit, check_ids: Iterable[str]) -> str:
    statuses = [check.status for check in audit.checks if check.id in check_ids]
    if failed := statuses.count(CheckStatus.FAILED):
        return f"{failed} failed"
    passed = statuses.count(CheckStatus.PASSED)
    return f"{passed} of {len(statuses)} passed" if passed else CheckStatus.UNCHECKED


def _check_box(attestation: Attestation) -> str:
    tick = "x" if attestation.status is CheckStatus.PASSED else " "
    # The note is its author's own Markdown, and is read back as it stands.
    return f"- [{tick}] {ATTESTATIONS[attestation.id]}: {printable(attestation.note)}".rstrip()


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
    """What the file says of each corpus. Empty if there is no such file yet."""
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
    """The audit with the saved attestations, and the titles of those that lapsed.

    One lapses when the corpus changes. Its note is kept.
    """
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
    """Replaces the file, unless that would drop an attestation that it has ``recorded``."""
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
    """The saved audit of this corpus: by digest before name, so that a rename loses nothing."""

    def likeness(it: SavedAudit) -> tuple[bool, bool]:
        return it.digest == audit.digest, it.corpus == audit.corpus

    return max((it for it in recorded if any(likeness(it))), key=likeness, default=None)


def _not_covered(audits: Sequence[Audit], recorded: Sequence[SavedAudit]) -> list[SavedAudit]:
    covered = [_record_of(audit, recorded) for audit in audits]
    return [it for it in recorded if it not in covered]


def _from_json(text: str, path: Path) -> Iterator[SavedAudit]:
    document = json.loads(text)
    is_a_report = "run" in document or "leaderboard" in document  # those have their own numbers
    if document["format"] > FORMAT and not is_a_report:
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
