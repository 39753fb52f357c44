"""Any program that takes a folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from pytest_skillbench.model.scan import UNLISTED_EXIT_CODE, Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.adapters.mapping import MappedProfile, MappedReader
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import (
    Build,
    ScannerMissingError,
    find_command,
    find_program,
    is_script,
)
from pytest_skillbench.scanners.process import ending
from pytest_skillbench.scanners.profile import CommandLine
from pytest_skillbench.scanners.reader import (
    UNREADABLE,
    ReportError,
    ReportReader,
    complains,
    failure,
    last_lines,
    load_json,
    load_json_lines,
    overruled,
)

# What a language's runtime prints as a program dies, by the exit code that it then gives.
_LAST_WORDS = {
    1: r"Traceback \(most recent call last\):|(Syntax|Indentation|Tab)Error: |Fatal Python error: "
    r"|\S+: (No module named|Error while finding module) "
    r"|Node\.js v\d+| +at .*[(:]internal/"
    r'|Exception in thread "|Error: (Could not find or load main|Unable to access jarfile)'
    r"|\S+:\d+:in [`'].+\(\w+Error\)$",
    2: r"panic: |fatal error: |usage: |Usage: |\S+: can't open file |Can't locate \S+ in @INC"
    r"|\S+: (line )?\d+: [Ss]yntax error",
    101: r"thread '.*' .*panicked at",
    126: r".*(Permission denied|cannot execute)",
    127: r".*(not found|No such file|error while loading shared libraries)",
}
_SHELLS_CODES = 126  # from here on, a code tells of a signal or of a program that did not start


def bad_exit(code: int, log: str) -> Failed:
    message = f"The scanner {ending(code)}. {last_lines(log)}"
    return failure(Outcome.ERROR, "crashed" if code < 0 else "exit_code", message.strip())


class Command(MappedProfile):
    driver: ClassVar = "command"
    adapter_version: ClassVar = 2

    command: CommandLine
    format: Literal["json", "jsonl", "sarif", "exit_code"] = "json"  # type: ignore[assignment]
    exit_codes: tuple[int, ...] = (0,)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not any("{path}" in argument for argument in self.command[1:]):
            raise ValueError('command needs "{path}" as an argument, for the folder to scan')
        codes = [code.isascii() and code.isdigit() for code in self.verdicts]
        if self.format == "exit_code" and not (codes and all(codes)):
            raise ValueError(
                'this format needs verdicts = { 0 = "benign", 3 = "malicious" }. If you can '
                "choose, avoid 1 and 2, with which programs also exit when they crash"
            )
        if self.format == "jsonl" and not (self.verdict or (self.score and self.thresholds)):
            raise ValueError(
                'this format needs a verdict from each line, as in verdict = "[].severity"'
            )
        return self

    def locate(self, rootdir: Path) -> Build:
        build = find_command(self._resolved(rootdir), rootdir, self.environment())
        return self.with_version(build, rootdir)

    def options(self, rootdir: Path) -> Message:
        return {"command": self._resolved(rootdir)}

    def settings(self, rootdir: Path) -> dict[str, Any]:
        """The deciding keys, without the paths of programs, which count by their content."""
        program, *arguments = (each.replace(f"{rootdir}/", "") for each in self.command)
        arguments = [
            os.path.basename(each) if os.path.isabs(each) and is_script(Path(each)) else each
            for each in arguments
        ]
        return super().settings(rootdir) | {"command": [os.path.basename(program), *arguments]}

    def arguments(self) -> tuple[str, ...]:
        return self.command[1:]

    def has_score(self) -> bool | None:
        return False if self.format == "exit_code" else None

    def report_reader(self) -> ReportReader:
        return CommandReader(self.risks, keys=self)

    def _resolved(self, rootdir: Path) -> list[str]:
        name, *arguments = self.command
        if program := find_program(name, rootdir, self.environment()):
            return [program, *arguments]
        if (rootdir / name).is_file():
            remedy = f"Make it executable and write ./{name.removeprefix('./')}, or put its "
            raise ScannerMissingError(f"cannot run {name!r}. {remedy}interpreter first.")
        raise ScannerMissingError(f"there is no program {name!r}. Install it, or give its path.")


@dataclass(frozen=True, kw_only=True)
class CommandReader(MappedReader):
    keys: Command

    def read_reply(self, reply: Message) -> Scan:
        code, report, log = reply["code"], reply["report"], reply["log"]
        if self.keys.format == "exit_code":
            return overruled(self._read_exit_code(reply), self.marked_failure(f"{report}\n{log}"))
        scan = self.read(report)
        result = scan.result
        is_silent = not report.strip()
        # A program that dies prints no finding either, so only a quiet exit with 0 is clean.
        unreadable = (
            result.reason in UNREADABLE
            if isinstance(result, Failed)
            else is_silent and (code != 0 or complains(log))
        )
        if unreadable and (code not in self.keys.exit_codes or isinstance(result, Scored)):
            scan = overruled(scan, bad_exit(code, log or report))
        elif isinstance(result, Scored):
            scan = overruled(scan, self._unlisted_exit(reply) or _crash(reply))
        elif unreadable and log.strip():
            message = f"{result.message} {last_lines(log)}"
            scan = overruled(scan, failure(Outcome.ERROR, result.reason, message))
        return overruled(scan, self.marked_failure(log))

    def needs_probe(self, result: Result) -> bool:
        is_flagged = isinstance(result, Scored) and result.verdict is not Label.BENIGN
        return is_flagged and self.keys.format == "exit_code"

    def load(self, report: str) -> Any:
        return load_json_lines(report) if self.keys.format == "jsonl" else load_json(report)

    def parse_output(self, report: str) -> Scan:
        if self.keys.format == "exit_code":
            raise ReportError("no_exit_code", "A stored report does not hold an exit code.")
        return super().parse_output(report)

    def _unlisted_exit(self, reply: Message) -> Failed | None:
        if (code := reply["code"]) in self.keys.exit_codes:
            return None
        failed = bad_exit(code, reply["log"])
        if 0 < code < _SHELLS_CODES and _crash(reply) is None:
            return failure(Outcome.ERROR, f"{UNLISTED_EXIT_CODE}{code}", failed.message)
        return failed

    def _read_exit_code(self, reply: Message) -> Scan:
        code, report, log = reply["code"], reply["report"], reply["log"]
        verdict = self.keys.verdicts.get(str(code))
        result = Scored(verdict=verdict or Label.BENIGN, said=str(code))
        scan = Scan(result=result, report=storable(report) or None)
        # No probe can tell a crash from a clean skill, where both have the same code.
        if verdict is None or (verdict is Label.BENIGN and code != 0 and complains(log)):
            return overruled(scan, bad_exit(code, log))
        return overruled(scan, _crash(reply) or self._error_in(report, result))

    def _error_in(self, report: str, result: Scored) -> Failed | None:
        """The error in the output of a scanner that is judged by its exit code, if any."""
        try:
            document = load_json(report)
            return self.reported_error(document) or self.unread_error(document, result.verdict)
        except ReportError as error:
            if not (self.keys.error and report.strip()):
                return None
            return failure(Outcome.ERROR, error.reason, f"{error} The key error needs to read it.")


def _crash(reply: Message) -> Failed | None:
    """A failure if the program's output shows that it died, whatever its exit code means."""
    code, errors = reply["code"], reply["errors"]
    if not (code in _LAST_WORDS and re.search(f"^({_LAST_WORDS[code]})", errors, re.MULTILINE)):
        return None
    message = f"The scanner {ending(code)} after what looks like a crash. {last_lines(errors)}"
    return failure(Outcome.ERROR, "crashed", message)
