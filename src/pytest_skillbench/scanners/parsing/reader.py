"""What every adapter's reader does with a reply from the scanner's process."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.text import storable
from pytest_skillbench.scanners.host.wire import Message, OutputTooLargeError
from pytest_skillbench.scanners.parsing.values import (
    ReportError,
    failure,
    last_lines,
    model_failure,
)

_MAX_QUOTED = 1 << 16


@dataclass(frozen=True)
class ReportReader:
    """A subclass gives ``parse``, and the methods after it where its scanner needs them."""

    risks: Mapping[str, tuple[str, ...]]
    """Risk labels, by a glob pattern of rules."""
    uses_model: bool = False

    def interpret(self, reply: Message) -> Scan:
        """The driver's reply to a request for a scan."""
        if "raised" not in reply:
            return self.read_reply(reply)
        if reply["raised"] == OutputTooLargeError.__name__:
            result = failure(Outcome.ERROR, "output_too_large", str(OutputTooLargeError()))
            return Scan(result=result)
        return Scan(result=self.explain(reply["raised"], reply["message"]))

    def read(self, report: str) -> Scan:
        """Any text gives a scan."""
        try:
            scan = self.parse(report)
        except ReportError as error:
            message = _what_it_printed(report, error) or str(error)
            scan = Scan(result=failure(Outcome.ERROR, error.reason, message, error.said))
        return self._with_risks(scan).model_copy(update={"report": storable(report) or None})

    def parse(self, report: str) -> Scan:
        """Raises ReportError."""
        raise NotImplementedError

    def read_reply(self, reply: Message) -> Scan:
        """For a driver that sends more than the report, such as an exit code and a log."""
        return self.read(reply["report"])

    def explain(self, exception: str, message: str) -> Failed:
        """What it means that the scanner raised an exception of this name."""
        known = model_failure(message) if self.uses_model else None
        return known or failure(Outcome.ERROR, "exception", message)

    def needs_probe(self, result: Result) -> bool:
        """True if a broken scanner could give this result, so a harmless skill must be tried."""
        return False

    def _with_risks(self, scan: Scan) -> Scan:
        if not self.risks or not isinstance(scan.result, Scored):
            return scan
        rules = {each.rule for each in scan.findings if each.rule and not each.artefact}
        risks = set(scan.result.risks or ())
        for pattern, labels in self.risks.items():
            if any(fnmatchcase(rule, pattern) for rule in rules):
                risks.update(labels)
        result = scan.result.model_copy(update={"risks": tuple(sorted(risks))})
        return scan.model_copy(update={"result": result})


def _what_it_printed(report: str, error: ReportError) -> str | None:
    """Plain words in place of a report, such as "Error: no key", say more than a parser can."""
    if error.reason != "unreadable_report" or len(report) > _MAX_QUOTED:
        return None
    if report.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return None
    return f"The report is not JSON. The scanner said: {last_lines(report)}"


def overruled(scan: Scan, failed: Failed | None) -> Scan:
    """Keeps what the scanner said, which is then stored and never scored."""
    if failed is None:
        return scan
    return scan.model_copy(update={"result": failed.model_copy(update={"said": scan.result.said})})
