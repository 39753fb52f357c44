"""Reads an audit's file back, to keep its attestations and to tell whether it is stale."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.audit.checks import ATTESTATIONS, TITLES, Attestation, Audit, CheckStatus
from pytest_skillbench.audit.rendering import FORMAT, STAMP, audit_json, audit_markdown
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text, write_atomically
from pytest_skillbench.reports.files import check_report_paths

_MAX_BYTES = 16 << 20
_RENDERERS = {".md": audit_markdown, ".json": audit_json}
_STAMP_LINE = re.compile(rf"^[ \t]*<!-- {STAMP} (.*) -->[ \t]*$", re.MULTILINE)
_BOX = re.compile(r"\s*(?:[-*+]\s*)?\[([^\]]{0,9})\](?!\()\s*(.*)")
_TICKS = ("x", "X", "✓", "✔")


class Recorded(Record):
    """What a file says about one corpus."""

    corpus: str
    digest: str
    failed: tuple[str, ...]
    attestations: tuple[Attestation, ...] = ()


def read_audits(path: Path) -> list[Recorded]:
    """Empty if there is no such file yet."""
    suffix = path.suffix.lower()
    if suffix not in _RENDERERS:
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
            f"{path} is not an audit that skillbench wrote, or it is damaged. It was left as it"
            " is. Repair it, move it away, or name another file with --report."
        )
    return recorded


def with_attestations(audit: Audit, recorded: Sequence[Recorded]) -> tuple[Audit, list[str]]:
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


def write_audits(audits: Sequence[Audit], path: Path, recorded: Sequence[Recorded]) -> None:
    """``recorded`` is what the file holds now. An attestation in it is never dropped."""
    check_report_paths([path])
    for before in _not_covered(audits, recorded):
        if any(it.note or it.status is CheckStatus.PASSED for it in before.attestations):
            raise SetupError(
                f"{path} holds attestations for {before.corpus}, which this audit leaves out."
                " Audit that corpus too, or name another file with --report."
            )
    write_atomically(path, _RENDERERS[path.suffix.lower()](audits))


def staleness(audits: Sequence[Audit], path: Path, recorded: Sequence[Recorded]) -> list[str]:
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


def _record_of(audit: Audit, recorded: Sequence[Recorded]) -> Recorded | None:
    """By digest before name, so that renaming a corpus loses nothing."""

    def likeness(it: Recorded) -> tuple[bool, bool]:
        return it.digest == audit.digest, it.corpus == audit.corpus

    return max((it for it in recorded if any(likeness(it))), key=likeness, default=None)


def _not_covered(audits: Sequence[Audit], recorded: Sequence[Recorded]) -> list[Recorded]:
    covered = [_record_of(audit, recorded) for audit in audits]
    return [it for it in recorded if it not in covered]


def _from_json(text: str, path: Path) -> Iterator[Recorded]:
    document = json.loads(text)
    if document["format"] > FORMAT:
        raise SetupError(f"{path} was written by a later pytest-skillbench. Upgrade to read it.")
    for audit in document["audits"]:
        yield Recorded(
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


def _from_markdown(text: str, path: Path) -> Iterator[Recorded]:
    _, *pieces = _STAMP_LINE.split(re.sub(r"\r\n?", "\n", text))
    for stamp, section in zip(pieces[::2], pieces[1::2], strict=True):
        attestations = [_box(mark, words, path) for mark, words in _boxes(section)]
        yield Recorded.model_validate(json.loads(stamp) | {"attestations": attestations})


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
