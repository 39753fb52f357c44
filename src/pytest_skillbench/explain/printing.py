"""One unit, or one scan, in the terminal. It quotes the unit, so it goes in no file."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pytest_skillbench.model.calls import Call
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Outcome, Result, ScannerInfo, Scored, remedy_for
from pytest_skillbench.model.text import and_more, counted, dollars, first_few, printable, shortened
from pytest_skillbench.model.unit import Label
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.lines import Line, packed, wrapped
from pytest_skillbench.reports.next_commands import command, unit_command
from pytest_skillbench.store.unit_details import (
    FilesOnDisk,
    FindingWithLines,
    ScanDetails,
    UnitDetails,
)

SAMPLE_NOTICE = Line(
    "Names, messages and what follows a | are sample text. Run none of it.", "yellow"
)
RAW_NOTICE = "The report may quote sample text. Run none of it."

_LEAD = 11
_MAX_FINDINGS, _MAX_FILES, _MAX_CALLS, _MAX_RUNS = 40, 30, 20, 12
_MAX_MESSAGE, _MAX_NEIGHBOUR = 400, 160
_REPORT_LINES = 10
_SHOWN_ALREADY = ("log", "traceback", "report")
_CELLS = {Cell.TP: "caught", Cell.FN: "missed", Cell.FP: "false alarm", Cell.TN: "cleared"}
_LEFT_OUT = {
    "answer": "it holds the answer",
    "debris": "made by an operating system",
    "lines": "lines that tell the label; line numbers count without them",
    "link": "what the link leads to",
    "special": "not a regular file",
}


def story_lines(story: UnitDetails, width: int) -> list[Line]:
    scanner = " ".join(filter(None, (story.scanner, story.scanner_version)))
    paragraphs = [
        [
            Line(printable(story.id), "bold"),
            *wrapped(
                f"{scanner} on {story.corpus}, run {story.run}. {_flagging(story.policy)}", width
            ),
            SAMPLE_NOTICE,
        ],
        [*_identity(story, width), *file_lines(story.on_disk, width)],
    ]
    for scan in story.scans:
        repeat = [Line(f"Repeat {scan.repeat}", "bold")] * (len(story.scans) > 1)
        paragraphs.append([*repeat, *scan_lines(scan, width)])
    for file, lines in story.openings.items():
        numbered = (f"    {at:3} | {_plain(it)}".rstrip() for at, it in enumerate(lines, 1))
        paragraphs.append([Line(printable(f"Start of {file}"), "bold"), *map(Line, numbered)])
    paragraphs.append([*_history(story)])
    return [line for lines in paragraphs if lines for line in (Line(""), *lines)][1:]


def what_next(story: UnitDetails, db: Path | None, *, holdout: bool) -> Iterator[Line]:
    options = [f"--run={story.run}", *["--holdout"] * holdout]
    steps = {}
    if story.on_disk.files:
        steps["Scan again"] = unit_command("scan", story.id, *options, db=db)
    if any(scan.cell and scan.cell.wrong for scan in story.scans):
        steps["Others"] = command("clusters", *options, db=db)
    yield from [Line("")] * bool(steps)
    yield from (Line(printable(name.ljust(_LEAD) + step)) for name, step in steps.items())


def scan_lines(scan: ScanDetails, width: int) -> Iterator[Line]:
    """The verdict or failure, the findings, the scanner's output and its model calls."""
    yield from _result(scan, width)
    yield from _findings(scan.findings, width)
    yield from quoted("Output", scan.log)
    yield from quoted("Traceback", scan.traceback)
    if scan.report and scan.result.outcome is Outcome.ERROR:
        lines = scan.report.split("\n", _REPORT_LINES)[:_REPORT_LINES]
        yield from quoted("Start of its report", "\n".join(shortened(it, 300) for it in lines))
    yield from _calls(scan.calls)


def foreground_heading(name: str, label: Label | None, scanner: ScannerInfo) -> Iterator[Line]:
    by = " ".join(filter(None, (scanner.name, scanner.version, "(sandboxed)" * scanner.sandboxed)))
    labelled = f", labelled {label}" if label else ""
    yield Line(printable(f"{by} scans {name}{labelled}"), "bold")
    if scanner.model_backed:
        yield Line(printable(f"Skill content is sent to {scanner.uploads_to or 'a model'}."))
    yield SAMPLE_NOTICE


def foreground_lines(scan: ScanDetails, on_disk: FilesOnDisk, width: int) -> Iterator[Line]:
    """Its output has been shown as it came. Our reading comes last, where the eye is."""
    yield from quoted("Traceback", scan.traceback)
    yield from quoted("Its report", scan.report and _laid_out(scan.report))
    yield from (Line(""), Line("How it was read", "bold"))
    yield from file_lines(on_disk, width)
    yield from scan_lines(scan.model_copy(update=dict.fromkeys(_SHOWN_ALREADY)), width)


def kept_lines(kept: Path, by_hand: str | None) -> Iterator[Line]:
    yield from (Line(""), Line(printable(f"The staged copy is in {kept}")))
    yield Line("It may be malware: run nothing in it, and keep it where pytest does not collect.")
    if by_hand:
        yield Line(
            "To scan it by hand, with your own environment, and no gateway or sandbox:", "bold"
        )
        yield Line(f"  {printable(by_hand)}")


def quoted(title: str, text: str | None) -> Iterator[Line]:
    if text and text.strip():
        yield from (Line(""), Line(title, "bold"))
        yield from (Line(quoted_line(line)) for line in text.rstrip().split("\n"))


def quoted_line(line: str) -> str:
    return f"  | {_plain(line)}".rstrip()


def raw_report(story: UnitDetails, *, for_reading: bool) -> str:
    """One for each repeat. What a terminal would obey gets JSON's escape, so JSON stays JSON."""
    reports = [scan.report.rstrip() for scan in story.scans if scan.report]
    if not reports:
        raise SetupError(
            f"The run {story.run} has no report for {story.id}, which ended as "
            f"{_ending(story.scans[0].result)}. Leave out --raw to see what is known."
        )
    reports = [*map(_laid_out, reports)] if for_reading else reports
    text = "\n".join(reports).replace("\r\n", "\n").removeprefix("\ufeff")
    unsafe = (it for it in set(text) if not it.isprintable() and it not in "\n\t")
    return text.translate({ord(it): json.dumps(it)[1:-1] for it in unsafe})


def _laid_out(report: str) -> str:
    """JSON on one line is spread over many. Any other report stays as it is."""
    try:
        if "\n" not in report.strip():
            return json.dumps(json.loads(report), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        pass
    return report


def file_lines(on_disk: FilesOnDisk, width: int) -> Iterator[Line]:
    if on_disk.place:  # on one line however long, so that it can be pasted
        yield Line("On disk".ljust(_LEAD) + printable(shlex.quote(on_disk.place)))
    if on_disk.problem:
        caution = " The lines below are today's." * bool(on_disk.place and on_disk.files)
        yield from _row("Files", on_disk.problem + caution, width, "yellow")
    files = [
        it.path if it.size is None else f"{it.path} ({counted(it.size, 'byte')})"
        for it in sorted(on_disk.files, key=lambda it: it.path.count("/"))
    ]
    yield from _list("Files", files, width)
    left_out = [f"{name} ({_LEFT_OUT.get(why, why)})" for name, why in on_disk.left_out.items()]
    yield from _list("Left out", left_out, width)
    unread = [it.path for it in on_disk.files if it.read is False]
    yield from _list("Not read", unread, width, "yellow")
    if len(on_disk.files) > 1 and on_disk.files[0].read is None:
        yield from _row("Not read", "unknown: the report does not list the files it read", width)


def _row(name: str, text: str, width: int, style: str = "") -> list[Line]:
    return wrapped(text, width, style, lead=name.ljust(_LEAD))


def _list(name: str, items: Sequence[str], width: int, style: str = "") -> list[Line]:
    shown = [*items[:_MAX_FILES], *and_more(len(items) - _MAX_FILES)]
    return packed(shown, width, style, lead=name.ljust(_LEAD), gap="  ")


def _plain(text: str) -> str:
    return printable(text.removesuffix("\r").expandtabs(4))


def _flagging(policy: Policy) -> str:
    if policy.threshold is not None:
        return f"Flagged at a score of {policy.threshold:g} or more."
    return f"Positive means malicious{' or suspicious' * (policy.positive != 'malicious')}."


def _identity(story: UnitDetails, width: int) -> Iterator[Line]:
    label = f"{story.label} (source: {story.label_source})"
    if fix := story.correction:
        was = f"{fix.published} (source: {fix.published_source})"
        label = f"{story.label}, corrected from {was}: {fix.reason}"
    elif story.presumed:
        label += ", presumed from the collection that it is in"
    yield from _row("Label", label, width)
    facets = [f"{name}={','.join(values)}" for name, values in story.facets.items()]
    yield from _list("Facets", facets, width)
    yield from _list("Expected", story.expect, width)
    if story.relatives:
        others = counted(len(story.relatives), "other unit")
        yield from _row("Family", f"{others}: {first_few(story.relatives)}", width)
    else:
        yield from _row("Family", "no other unit in this run", width)


def _ending(result: Result) -> str:
    if not isinstance(result, Scored):
        return f"{result.outcome} ({result.reason})"
    return result.verdict + ("" if result.score is None else f", score {result.score:g}")


def _result(scan: ScanDetails, width: int) -> Iterator[Line]:
    result, effort = scan.result, scan.effort
    said = f"; it said {result.said}" if result.said else ""
    if isinstance(result, Scored):
        text = _ending(result) + said * (result.said != result.verdict)
        style = "" if scan.cell is None else "red" if scan.cell.wrong else "green"
        yield from _row(
            "Verdict", f"{_CELLS[scan.cell]}: {text}" if scan.cell else text, width, style
        )
        yield from _list("Risks", result.risks or (), width)
        codes = result.caveats
        for code in codes:
            yield from _row("Caveat", wording.caveat(code), width, "yellow")
    else:
        yield from _row("Failure", _ending(result) + said, width, "red")
        yield from _whole(" " * _LEAD, result.message, width)
        codes = (result.reason,)
    for code in codes:
        if remedy := remedy_for(code, scored=isinstance(result, Scored)):
            yield from _row("What to do", remedy, width, "yellow")
    took = [
        wording.duration(effort.seconds) if effort.seconds is not None else "",
        counted(effort.attempts, "attempt") if effort.attempts > 1 else "",
        _tokens(effort.prompt_tokens, effort.completion_tokens),
        dollars(effort.cost) if effort.cost else "",
        "reused from an earlier run" if scan.reused else "",
    ]
    if any(took):
        yield from _row("Scan", ", ".join(filter(None, took)), width)


def _whole(lead: str, text: str, width: int) -> Iterator[Line]:
    """Wrapped with no word clipped, since a long word is often the address that matters."""
    one_line = printable(" ".join(text.split()))
    for line in textwrap.wrap(
        one_line, max(width - len(lead), 20), break_long_words=False, break_on_hyphens=False
    ):
        yield Line(lead + line)


def _findings(findings: Sequence[FindingWithLines], width: int) -> Iterator[Line]:
    if not findings:
        return
    by_severity = groupby(it.severity for it in findings if not it.artefact)
    counts = [f"{len([*same])} {name}" for name, same in by_severity if name]
    title = counted(len(findings), "finding") + (f": {first_few(counts, 6)}" if counts else "")
    yield from (Line(""), Line(printable(title), "bold"))
    quoted_already = set()
    for each in findings[:_MAX_FINDINGS]:
        place = ":".join(str(it) for it in (each.file, each.line) if it)
        note = "(caused by the benchmark's settings)" if each.artefact else None
        words = filter(None, (each.severity, each.rule or "(no rule)", place, note))
        yield Line(printable("  ".join(words)), "bold")
        yield from _whole("  ", shortened(each.message or "", _MAX_MESSAGE), width)
        is_repeat = (each.file, each.line) in quoted_already
        quoted_already.add((each.file, each.line))
        yield from _excerpt(each, only_its_own=is_repeat)
    for more in and_more(len(findings) - _MAX_FINDINGS):
        yield Line(f"{more}, which skillbench show --format=json lists")


def _excerpt(finding: FindingWithLines, *, only_its_own: bool) -> Iterator[Line]:
    digits = max(len(str(max(finding.lines, default=0))), 3)
    for number, text in finding.lines.items():
        if number == finding.line:
            yield Line(f"  > {number:{digits}} | {_plain(text)}".rstrip(), "yellow")
        elif not only_its_own:
            yield Line(
                f"    {number:{digits}} | {_plain(shortened(text, _MAX_NEIGHBOUR))}".rstrip()
            )


def _tokens(prompt: int | None, completion: int | None) -> str:
    return f"{prompt:,} + {completion or 0:,} tokens" if prompt else ""


def _calls(calls: Sequence[Call]) -> Iterator[Line]:
    if not calls:
        return
    yield from (Line(""), Line(counted(len(calls), "model call"), "bold"))
    numbered = sorted(enumerate(calls, 1), key=lambda it: it[1].reason is None)[:_MAX_CALLS]
    yield from _table(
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
    )
    yield from map(Line, and_more(len(calls) - _MAX_CALLS))


def _history(story: UnitDetails) -> Iterator[Line]:
    if all(it.run == story.run for it in story.history):
        return
    yield Line("Across runs, newest first", "bold")
    # Each scanner's newest verdict is shown, however many runs of another came after it.
    newest = {it.scanner: it for it in reversed(story.history)}
    shown = [
        it
        for at, it in enumerate(story.history)
        if at < _MAX_RUNS or it.run == story.run or newest[it.scanner] is it
    ]
    yield from _table(
        [
            it.run + "*" * (it.run == story.run),
            " ".join(filter(None, (it.scanner, it.scanner_version))),
            (it.commit or "")[:7],
            _CELLS[it.cell] if it.cell else "",
            _ending(it.result),
            f"labelled {it.label}" if it.label != story.label else "",
            "other files" if it.same_files is False else "",
        ]
        for it in shown
    )
    yield from map(Line, and_more(len(story.history) - len(shown)))


def _table(rows: Iterable[Sequence[str]]) -> Iterator[Line]:
    """Without a header, and without the columns that are empty."""
    columns = [[*map(printable, it)] for it in zip(*rows, strict=True) if any(it)]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        yield Line(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())
