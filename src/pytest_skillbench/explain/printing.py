"""Describes one unit, or one scan, for the terminal. It quotes the unit, so it goes in no file."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pytest_skillbench.model.calls import Call
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Outcome, ScannerInfo, Scored, remedy_for
from pytest_skillbench.model.text import (
    abridged,
    and_more,
    counted,
    dollars,
    first_few,
    printable,
    shortened,
)
from pytest_skillbench.model.unit import Label, UnitLabel
from pytest_skillbench.model.variant import variant_id
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.document import (
    Block,
    Code,
    Document,
    Fact,
    Item,
    Paragraph,
    ReportTable,
    Section,
    Tone,
    facts,
    sections,
)
from pytest_skillbench.reports.next_commands import command, unit_command
from pytest_skillbench.store.unit_details import (
    FilesOnDisk,
    FindingWithLines,
    Original,
    ScanDetails,
    UnitDetails,
)
from pytest_skillbench.variants.registry import BUILT_IN

SAMPLE_NOTICE = "Names, messages and what follows a | are sample text. Run none of it."
RAW_NOTICE = "The report may quote sample text. Run none of it."

_MAX_FINDINGS, _MAX_FILES, _MAX_CALLS, _MAX_RUNS = 40, 30, 20, 12
_MAX_MESSAGE, _MAX_NEIGHBOUR = 400, 160
_REPORT_LINES = 10
_CELLS = {Cell.TP: "caught", Cell.FN: "missed", Cell.FP: "false alarm", Cell.TN: "cleared"}
_LEFT_OUT = {
    "answer": "it holds the answer",
    "debris": "made by an operating system",
    "lines": "lines that tell the label; line numbers count without them",
    "link": "what the link leads to",
    "special": "not a regular file",
}


def unit_document(unit: UnitDetails) -> Document:
    """The unit's label and files, each of its scans in the run, and its verdicts in other runs."""
    about = (*_label_facts(unit), *_variant_facts(unit), *_file_facts(unit.on_disk))
    parts = sections(("", facts(*about)))
    if original := unit.original:
        parts += sections(
            ("Beside its original", [_side_by_side(original.scans, unit.scans)]),
            (f"What {unit.variant} changed", _diff(original)),
        )
    for scan in unit.scans:
        parts += scan_sections(scan, f"Repeat {scan.repeat}" if len(unit.scans) > 1 else "")
    for file, lines in unit.openings.items():
        numbered = [_numbered(number, line) for number, line in enumerate(lines, 1)]
        parts.append(Section(f"Start of {file}", [Code(numbered)]))
    parts += sections(("Across runs, newest first", _history(unit)))
    scanner = wording.with_version(unit.scanner, unit.scanner_version)
    subtitle = f"{scanner} on {unit.corpus}, run {unit.run}. {_flagging(unit.policy)}"
    return Document(unit.id, subtitle, [SAMPLE_NOTICE], sections=parts)


def next_steps(unit: UnitDetails, db: Path | None, *, holdout: bool) -> list[Section]:
    """The commands worth running after ``skillbench show``."""
    options = [f"--run={unit.run}", *["--holdout"] * holdout]
    steps = {}
    if unit.on_disk.files and unit.variant in (None, *BUILT_IN):
        steps["Scan again"] = unit_command("scan", unit.id, *options, db=db)
    if unit.original:
        steps["Original"] = unit_command("show", unit.original.id, *options, db=db)
    elif flipped := _flipped_variants(unit):
        steps["A variant"] = unit_command("show", variant_id(unit.id, flipped[0]), *options, db=db)
    if not unit.original and any(scan.cell and scan.cell.wrong for scan in unit.scans):
        steps["Others"] = command("clusters", *options, db=db)
    return sections(("", facts(*(Fact(name, it, verbatim=True) for name, it in steps.items()))))


def scan_sections(scan: ScanDetails, title: str = "") -> list[Section]:
    """A stored scan: its verdict or failure, findings, output and model calls."""
    if scan.members:
        return sections((title, _result(scan))) + _member_sections(scan)
    return sections(
        (title, _result(scan)),
        _findings(scan.findings),
        ("Output", _quoted(scan.log)),
        *_diagnostics(scan),
    )


def _member_sections(scan: ScanDetails) -> list[Section]:
    return [it for name, own in scan.members.items() for it in scan_sections(own, f"Member {name}")]


def before_scan(name: str, label: UnitLabel | None, scanner: ScannerInfo) -> Document:
    """What ``skillbench scan`` says before the scanner's own output."""
    by = wording.with_version(scanner.name, scanner.version) + " (sandboxed)" * scanner.sandboxed
    labelled = f", labelled {label}" if isinstance(label, Label) else ""
    upload = f"Skill content is sent to {scanner.uploads_to or 'a model'}."
    return Document(
        f"{by} scans {name}{labelled}", upload if scanner.model_backed else "", [SAMPLE_NOTICE]
    )


def after_scan(scan: ScanDetails, on_disk: FilesOnDisk) -> list[Section]:
    """What ``skillbench scan`` ends with. The verdict comes last, where the eye is."""
    evidence = _member_sections(scan) or sections(*_diagnostics(scan), _findings(scan.findings))
    return [
        *sections(("", facts(*_file_facts(on_disk)))),
        *evidence,
        *sections(("", _result(scan))),
    ]


def kept_copy(kept: Path, by_hand: str | None) -> list[Block]:
    """Where ``--keep`` left the staged copy, and the command that scans it without us."""
    caution = "It may be malware: run nothing in it, and keep it where pytest does not collect."
    blocks: list[Block] = [Code([f"The staged copy is in {kept}"]), Paragraph(caution, "warn")]
    if by_hand:
        how = "To scan it by hand, with your own environment, and no gateway or sandbox:"
        blocks.append(Item("", how, [Code([by_hand])]))
    return blocks


def quoted_line(line: str) -> str:
    """A line of a scanner's output, marked as sample text."""
    return f"  | {_plain(line)}".rstrip()


def raw_reports(scans: Iterable[ScanDetails], *, for_reading: bool) -> str:
    """The scanner's own report of each scan that has one.

    What a terminal would obey gets JSON's escape, so JSON stays JSON.
    """
    reports = [
        it.report.rstrip() for scan in scans for it in scan.members.values() or [scan] if it.report
    ]
    reports = [*map(_indented, reports)] if for_reading else reports
    text = "\n".join(reports).replace("\r\n", "\n").removeprefix("\ufeff")
    unsafe = (it for it in set(text) if not it.isprintable() and it not in "\n\t")
    return text.translate({ord(it): json.dumps(it)[1:-1] for it in unsafe})


def _indented(report: str) -> str:
    """Spreads JSON that is on one line over many. Any other report stays as it is."""
    try:
        if "\n" not in report.strip():
            return json.dumps(json.loads(report), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        pass
    return report


def _flagging(policy: Policy) -> str:
    if policy.threshold is not None:
        return f"Flagged at a score of {policy.threshold:g} or more."
    return f"Positive means malicious{' or suspicious' * (policy.positive != 'malicious')}."


def _label_facts(unit: UnitDetails) -> Iterator[Fact]:
    label = f"{unit.label} (source: {unit.label_source})"
    if fix := unit.correction:
        was = f"{fix.published} (source: {fix.published_source})"
        label = f"{unit.label}, corrected from {was}: {fix.reason}"
    elif unit.presumed:
        label += ", presumed from the collection that it is in"
    yield Fact("Label", label)
    yield _listed("Facets", [f"{name}={','.join(values)}" for name, values in unit.facets.items()])
    yield _listed("Expected", unit.expect)
    others = f"{counted(len(unit.relatives), 'other unit')}: {first_few(unit.relatives)}"
    yield Fact("Family", others if unit.relatives else "no other unit in this run")


def _variant_facts(unit: UnitDetails) -> Iterator[Fact]:
    if unit.original and unit.variant:
        known = BUILT_IN.get(unit.variant)
        yield Fact(
            "Variant", f"{unit.variant} of {unit.original.id}. {known.description if known else ''}"
        )
    flipped = _flipped_variants(unit)
    outcomes = {name: map(_cell_name, dict.fromkeys(unit.variants[name])) for name in flipped}
    said = [f"{name} ({', '.join(cells)})" for name, cells in outcomes.items()]
    if same := len(unit.variants) - len(flipped):
        said.append(f"{same:,} like the original")
    yield Fact("Variants", said, "warn" if flipped else "")


def _flipped_variants(unit: UnitDetails) -> list[str]:
    own = {scan.cell for scan in unit.scans}
    return [name for name, cells in unit.variants.items() if set(cells) != own]


def _cell_name(cell: Cell | None) -> str:
    return _CELLS[cell] if cell else "unscored"


def _side_by_side(before: Sequence[ScanDetails], after: Sequence[ScanDetails]) -> ReportTable:
    """The verdicts, and each rule's gravest finding. Rules on one side alone come first."""
    old, new = _places_by_rule(before), _places_by_rule(after)
    rules = sorted(old | new, key=lambda rule: (rule in old and rule in new, rule in new, rule))
    verdicts = (
        dict.fromkeys(wording.result_in_brief(it.result) for it in s) for s in (before, after)
    )
    rows = [["verdict", *map(" / ".join, verdicts), ""]]
    for rule in rules[:_MAX_FINDINGS]:
        change = "vanished" if rule not in new else "appeared" if rule not in old else ""
        rows.append([rule, *(first_few(it.get(rule, ["-"]), 1) for it in (old, new)), change])
    note = "".join(and_more(len(rules) - _MAX_FINDINGS))
    return ReportTable("", ["", "original", "variant", ""], rows, 4, note)


def _places_by_rule(scans: Sequence[ScanDetails]) -> dict[str, list[str]]:
    places: dict[str, dict[str, None]] = {}
    for finding in (it for scan in scans for it in scan.findings if not it.artefact):
        place = " ".join(filter(None, (finding.severity, _place(finding)))) or "fired"
        places.setdefault(finding.rule or "(no rule)", {})[place] = None
    return {rule: [*each] for rule, each in places.items()}


def _place(finding: FindingWithLines) -> str:
    return ":".join(str(it) for it in (finding.file, finding.line) if it)


def _diff(original: Original) -> Iterator[Block]:
    """Line ends and other unseen characters are escaped, since they may be the change."""
    for change in original.changes:
        lines = []
        for mark, shown, count in (
            ("-", change.before, change.removed),
            ("+", change.after, change.added),
        ):
            lines += [f"{mark} | {printable(line)}".rstrip() for line in shown]
            lines += [f"{mark} {more}" for more in and_more(count - len(shown))]
        yield Item("", f"{change.file}:{change.line}", [Code(lines)])
    for more in and_more(original.change_count - len(original.changes)):
        yield Paragraph(more)


def _file_facts(on_disk: FilesOnDisk) -> Iterator[Fact]:
    if on_disk.place:
        yield Fact("On disk", shlex.quote(on_disk.place), verbatim=True)
    if on_disk.problem:
        caution = " The lines below are today's." * bool(on_disk.place and on_disk.files)
        yield Fact("Warning", on_disk.problem + caution, "warn")
    files = [
        it.path if it.size is None else f"{it.path} ({counted(it.size, 'byte')})"
        for it in sorted(on_disk.files, key=lambda it: it.path.count("/"))
    ]
    yield _listed("Files", files)
    left_out = [f"{name} ({_LEFT_OUT.get(why, why)})" for name, why in on_disk.left_out.items()]
    yield _listed("Left out", left_out)
    yield _listed("Not read", [it.path for it in on_disk.files if it.read is False], "warn")
    if len(on_disk.files) > 1 and on_disk.files[0].read is None:
        yield Fact("Not read", "unknown: the report does not list the files it read")


def _listed(name: str, items: Sequence[str], tone: Tone = "") -> Fact:
    return Fact(name, abridged(items, _MAX_FILES), tone)


def _result(scan: ScanDetails) -> Iterator[Block]:
    """The verdict with its caveats, or the failure with its message; then what the scan took."""
    result = scan.result
    said = f"; it said {result.said}" if result.said else ""
    if isinstance(result, Scored):
        text = wording.result_in_brief(result) + said * (result.said != result.verdict)
        tone: Tone = "" if scan.cell is None else "bad" if scan.cell.wrong else "good"
        yield from facts(
            Fact("Verdict", f"{_CELLS[scan.cell]}: {text}" if scan.cell else text, tone),
            _listed("Risks", result.risks or ()),
            *(Fact("Caveat", wording.caveat(code), "warn") for code in result.caveats),
            *(
                Fact("What to do", remedy_for(it, scored=True) or "", "warn")
                for it in result.caveats
            ),
            Fact("Scan", _effort(scan)),
        )
    else:
        yield Item(
            "Failure", wording.result_in_brief(result) + said, [_message(result.message)], "bad"
        )
        remedy = remedy_for(result.reason, scored=False) or ""
        yield from facts(Fact("What to do", remedy, "warn"), Fact("Scan", _effort(scan)))


def _effort(scan: ScanDetails) -> str:
    effort = scan.effort
    parts = [
        wording.duration(effort.seconds) if effort.seconds is not None else "",
        counted(effort.attempts, "attempt") if effort.attempts > 1 else "",
        _tokens(effort.prompt_tokens, effort.completion_tokens),
        dollars(effort.cost) if effort.cost else "",
        "reused from an earlier run" if scan.reused else "",
    ]
    return ", ".join(filter(None, parts))


def _tokens(prompt: int | None, completion: int | None) -> str:
    return f"{prompt:,} + {completion or 0:,} tokens" if prompt else ""


def _message(text: str) -> Paragraph:
    return Paragraph(" ".join(text.split()), whole_words=True)


def _diagnostics(scan: ScanDetails) -> Iterator[tuple[str, Iterable[Block]]]:
    """The traceback, the start of a report that could not be read, and the model calls."""
    yield "Traceback", _quoted(scan.traceback)
    if scan.report and scan.result.outcome is Outcome.ERROR:
        lines = scan.report.split("\n", _REPORT_LINES)[:_REPORT_LINES]
        yield "Start of its report", _quoted("\n".join(shortened(it, 300) for it in lines))
    yield counted(len(scan.calls), "model call"), _calls(scan.calls)


def _quoted(text: str | None) -> Iterator[Block]:
    if text and text.strip():
        yield Code([*map(quoted_line, text.rstrip().split("\n"))])


def _plain(text: str) -> str:
    return printable(text.removesuffix("\r").expandtabs(4))


def _numbered(number: int, text: str, mark: str = " ", digits: int = 3) -> str:
    return f"{mark} {number:{digits}} | {_plain(text)}".rstrip()


def _findings(findings: Sequence[FindingWithLines]) -> tuple[str, list[Block]]:
    """A title that counts them by severity, and each with its message and its lines."""
    by_severity = groupby(it.severity for it in findings if not it.artefact)
    counts = [f"{len([*same])} {name}" for name, same in by_severity if name]
    title = counted(len(findings), "finding") + (f": {first_few(counts, 6)}" if counts else "")
    blocks: list[Block] = []
    quoted_already = set()
    for each in findings[:_MAX_FINDINGS]:
        place = _place(each)
        note = "(caused by the benchmark's settings)" if each.artefact else None
        heading = "  ".join(filter(None, (each.severity, each.rule or "(no rule)", place, note)))
        message = _message(shortened(each.message or "", _MAX_MESSAGE))
        excerpt = _excerpt(each, only_its_own=(each.file, each.line) in quoted_already)
        quoted_already.add((each.file, each.line))
        blocks.append(Item("", heading, [message, Code([*excerpt])]))
    for more in and_more(len(findings) - _MAX_FINDINGS):
        blocks.append(Paragraph(f"{more}, which skillbench show --format=json lists"))
    return title, blocks


def _excerpt(finding: FindingWithLines, *, only_its_own: bool) -> Iterator[str]:
    digits = max(len(str(max(finding.lines, default=0))), 3)
    for number, text in finding.lines.items():
        if number == finding.line:
            yield _numbered(number, text, ">", digits)
        elif not only_its_own:
            yield _numbered(number, shortened(text, _MAX_NEIGHBOUR), " ", digits)


def _calls(calls: Sequence[Call]) -> list[Block]:
    """A row for each call. If there are too many, those that failed are kept."""
    numbered = sorted(enumerate(calls, 1), key=lambda it: it[1].reason is None)[:_MAX_CALLS]
    rows = [
        [
            str(number),
            f"attempt {call.attempt}",
            f"{call.served} ({call.reason})" if call.reason else call.served,
            f"{call.tries} tries" if call.tries > 1 else "",
            "" if call.seconds is None else wording.duration(call.seconds),
            _tokens(call.prompt_tokens, call.completion_tokens),
            "" if call.cost is None else dollars(call.cost),
            f"recording {call.recording_id[:8]}" if call.recording_id else "",
        ]
        for number, call in sorted(numbered, key=lambda it: it[0])
    ]
    return _without_empty_columns(rows, len(calls))


def _history(unit: UnitDetails) -> list[Block]:
    if all(it.run == unit.run for it in unit.history):
        return []
    # Each scanner's newest verdict is shown, however many runs of another came after it.
    newest = {it.scanner: it for it in reversed(unit.history)}
    rows = [
        [
            it.run + "*" * (it.run == unit.run),
            wording.with_version(it.scanner, it.scanner_version),
            (it.commit or "")[:7],
            _CELLS[it.cell] if it.cell else "",
            wording.result_in_brief(it.result),
            f"labelled {it.label}" if it.label != unit.label else "",
            "other files" if it.same_files is False else "",
        ]
        for at, it in enumerate(unit.history)
        if at < _MAX_RUNS or it.run == unit.run or newest[it.scanner] is it
    ]
    return _without_empty_columns(rows, len(unit.history))


def _without_empty_columns(rows: Sequence[Sequence[str]], total: int) -> list[Block]:
    """A table with no header, which says how many of the ``total`` rows it leaves out."""
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    note = "".join(and_more(total - len(rows)))
    table = ReportTable("", (), [*zip(*columns, strict=True)], len(columns), note)
    return [table] if rows else []
