"""Any program that takes a folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from pytest_skillbench.model.exit_hint import exit_code_remedy
from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.text import storable
from pytest_skillbench.scanners.adapters.mapping import MappedProfile, MappedReader
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import (
    Build,
    ScannerMissingError,
    find_command,
    find_program,
    is_script,
)
from pytest_skillbench.scanners.parsing.reader import ReportReader, overruled
from pytest_skillbench.scanners.parsing.values import ReportError, failure, last_lines, load_json
from pytest_skillbench.scanners.process import ending
from pytest_skillbench.scanners.profile import CommandLine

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
_UNREADABLE = ("empty_report", "unreadable_report", "unknown_shape")
_SHELLS_CODES = 126  # from here on, a code tells of a signal or of a program that did not start
_ROOM_FOR_LOG = 1500  # a longer message is cut, and would lose its remedy


def bad_exit(code: int, log: str) -> Failed:
    message = f"The scanner {ending(code)}. {last_lines(log)}"
    return failure(Outcome.ERROR, "crashed" if code < 0 else "exit_code", message.strip())


class Command(MappedProfile):
    driver: ClassVar = "command"
    adapter_version: ClassVar = 1

    command: CommandLine
    format: Literal["json", "sarif", "exit_code"] = "json"  # type: ignore[assignment]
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
        return self

    def locate(self, rootdir: Path) -> Build:
        build = find_command(self._resolved(rootdir), rootdir, self.environment())
        return self.with_version(build, rootdir)

    def options(self, rootdir: Path) -> Message:
        doubtful = [int(code) for code in self.verdicts if self.format == "exit_code"]
        return {
            "command": self._resolved(rootdir),
            "doubtful": [c for c in doubtful if c in (1, 2)],
        }

    def settings(self, rootdir: Path) -> dict[str, Any]:
        """The source hash covers the program and its scripts, wherever they are."""
        program, *arguments = (each.replace(f"{rootdir}/", "") for each in self.command)
        arguments = [
            os.path.basename(each) if os.path.isabs(each) and is_script(Path(each)) else each
            for each in arguments
        ]
        return super().settings(rootdir) | {"command": [os.path.basename(program), *arguments]}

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
            verdict = self.keys.verdicts.get(str(code))
            result = Scored(verdict=verdict, said=str(code)) if verdict else bad_exit(code, log)
            scan = Scan(result=result, report=storable(report) or None)
            scan = overruled(scan, (_crash(reply) or self._error_in(report)) if verdict else None)
            return overruled(scan, self.marked_failure(f"{report}\n{log}"))
        scan = self.read(report)
        result = scan.result
        unreadable = isinstance(result, Failed) and result.reason in _UNREADABLE
        if code not in self.keys.exit_codes and (unreadable or isinstance(result, Scored)):
            failed = bad_exit(code, log or report * unreadable)
            if not unreadable and 0 < code < _SHELLS_CODES and _crash(reply) is None:
                remedy = exit_code_remedy([*self.keys.exit_codes, code])
                told = failed if len(failed.message) < _ROOM_FOR_LOG else bad_exit(code, "")
                failed = failure(Outcome.ERROR, told.reason, f"{told.message} {remedy}")
            scan = overruled(scan, failed)
        elif isinstance(result, Scored):
            scan = overruled(scan, _crash(reply))
        elif unreadable and log.strip():
            message = f"{result.message} {last_lines(log)}"
            scan = overruled(scan, failure(Outcome.ERROR, result.reason, message))
        return overruled(scan, self.marked_failure(log))

    def _error_in(self, report: str) -> Failed | None:
        """A report that cannot be read may hold an error, so the exit code does not count."""
        if not (self.keys.error and report.strip()):
            return None
        try:
            return self.reported_error(load_json(report))
        except ReportError as error:
            return failure(Outcome.ERROR, error.reason, f"{error} The key error needs to read it.")

    def parse_output(self, report: str) -> Scan:
        if self.keys.format == "exit_code":
            raise ReportError("no_exit_code", "A stored report does not hold an exit code.")
        return super().parse_output(report)


def _crash(reply: Message) -> Failed | None:
    """A program that dies may exit with the very code that stands for a verdict."""
    code, errors = reply["code"], reply["errors"]
    if reply["same_for_harmless"]:
        cause = ", as it does with the same message for a harmless skill"
    elif code in _LAST_WORDS and re.search(f"^({_LAST_WORDS[code]})", errors, re.MULTILINE):
        cause = " after what looks like a crash"
    else:
        return None
    message = f"The scanner {ending(code)}{cause}. {last_lines(errors.strip() or reply['report'])}"
    return failure(Outcome.ERROR, "crashed", message)
