"""Any program that takes a folder."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.text import decoded, storable
from pytest_skillbench.scanners.adapters.mapping import MappedProfile, overruled
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, ScannerMissingError, find_program
from pytest_skillbench.scanners.parsing.values import ReportError, failure, last_lines
from pytest_skillbench.scanners.process import ending
from pytest_skillbench.scanners.profile import CommandLine
from pytest_skillbench.scanners.sources import hash_trees

_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".jar")


def outputs(reply: Message) -> tuple[str, str]:
    """The report and the log in the command driver's reply."""
    return decoded(reply["report"].encode("latin-1")), decoded(reply["log"].encode("latin-1"))


def bad_exit(code: int, log: str) -> Failed:
    message = f"The scanner {ending(code)}. {last_lines(log)}"
    return failure(Outcome.ERROR, "crashed" if code < 0 else "exit_code", message.strip())


class Command(MappedProfile):
    driver: ClassVar = "command"

    command: CommandLine
    format: Literal["json", "sarif", "exit_code"] = "json"  # type: ignore[assignment]
    exit_codes: tuple[int, ...] = (0,)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not any("{path}" in argument for argument in self.command[1:]):
            raise ValueError('command needs "{path}" as an argument, for the folder to scan')
        codes = [code.isascii() and code.isdigit() for code in self.verdicts]
        if self.format == "exit_code" and not (codes and all(codes)):
            raise ValueError('this format needs verdicts = { 0 = "benign", 1 = "malicious" }')
        return self

    def locate(self, rootdir: Path) -> Build:
        scripts = [rootdir / each for each in self.command[1:] if each.endswith(_SCRIPTS)]
        code = [Path(self._program(rootdir)), *filter(os.path.isfile, scripts)]
        return Build(source_hash=hash_trees(code))

    def options(self, rootdir: Path) -> Message:
        return {"command": [self._program(rootdir), *self.command[1:]]}

    def settings(self, rootdir: Path) -> dict[str, Any]:
        """The source hash covers the program and its scripts, wherever they are."""
        program, *arguments = (each.replace(f"{rootdir}/", "") for each in self.command)
        arguments = [
            os.path.basename(each) if each.endswith(_SCRIPTS) and os.path.isabs(each) else each
            for each in arguments
        ]
        return super().settings(rootdir) | {"command": [os.path.basename(program), *arguments]}

    def interpret(self, reply: Message) -> Scan:
        if "raised" in reply:
            return super().interpret(reply)
        code, (report, log) = reply["code"], outputs(reply)
        if self.format == "exit_code":
            verdict = self.verdicts.get(str(code))
            result = Scored(verdict=verdict, said=str(code)) if verdict else bad_exit(code, log)
            scan = Scan(result=result, report=storable(report) or None)
            return overruled(scan, self.marked_failure(f"{report}\n{log}"))
        scan = self.read(report)
        unreadable = isinstance(scan.result, Failed) and scan.result.reason in (
            "empty_report",
            "unreadable_report",
            "unknown_shape",
        )
        if code not in self.exit_codes and (unreadable or isinstance(scan.result, Scored)):
            scan = overruled(scan, bad_exit(code, log or report * unreadable))
        elif unreadable and isinstance(scan.result, Failed) and log.strip():
            message = f"{scan.result.message} {last_lines(log)}"
            scan = overruled(scan, failure(Outcome.ERROR, scan.result.reason, message))
        return overruled(scan, self.marked_failure(log))

    def parse_output(self, report: str) -> Scan:
        if self.format == "exit_code":
            raise ReportError("no_exit_code", "A stored report does not hold an exit code.")
        return super().parse_output(report)

    def _program(self, rootdir: Path) -> str:
        name = self.command[0]
        if program := find_program(name, rootdir, self.environment()):
            return program
        if (rootdir / name).is_file():
            remedy = f"Make it executable and write ./{name.removeprefix('./')}, or put its "
            raise ScannerMissingError(f"cannot run {name!r}. {remedy}interpreter first.")
        raise ScannerMissingError(f"there is no program {name!r}. Install it, or give its path.")
