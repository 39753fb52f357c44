"""The key ``ignore_rules``: a scanner that judges its parent's scans as if some had not fired."""

import atexit
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Outcome, Scan, Scored
from pytest_skillbench.scanners.derived import Ask, DerivedProfile
from pytest_skillbench.scanners.profile import Words
from pytest_skillbench.scanners.reader import failure
from pytest_skillbench.scanners.rescoring import (
    NOT_DECLARED,
    Rescorer,
    UnknownEffectError,
    rescorer_for,
)
from pytest_skillbench.scanners.scanner import Scanner

IGNORE_RULES = "ignore_rules"
NOT_RESCORED = failure(
    Outcome.ERROR,
    "not_rescored",
    "Its verdict without these rules cannot be worked out from its report. Switch them off in the "
    "scanner itself.",
)
# By fingerprint. A plan, a worker and a fixture share one, since its process is slow to start.
_rescorers: dict[str, Rescorer] = {}


class IgnoringProfile(DerivedProfile):
    adapter_version = 1

    ignore_rules: Words
    parent: str
    parent_has_score: bool | None

    def member_names(self) -> Sequence[str]:
        return [self.parent]

    def settings(self, rootdir: Path) -> dict[str, Any]:
        return {IGNORE_RULES: ", ".join(sorted(set(self.ignore_rules)))}

    def has_score(self) -> bool | None:
        return self.parent_has_score

    def check_members(self, members: Sequence[Scanner]) -> None:
        try:
            if rescorer_for(members[0].info, members[0]).estimate:
                raise UnknownEffectError(NOT_DECLARED)
        except UnknownEffectError as error:
            raise SetupError(f"{IGNORE_RULES} cannot work, because {error}.") from None

    def derive(self, ask: Ask, members: Sequence[Scanner]) -> Scan:
        scan, (parent,) = ask(self.parent), members
        result = scan.result
        if not isinstance(result, Scored):
            return Scan(result=result, report=scan.report, log=scan.log, traceback=scan.traceback)
        findings = tuple(it for it in scan.findings if it.rule not in self.ignore_rules)
        if not touches(self.ignore_rules, scan, rescorer := _rescorer_of(parent)):
            return Scan(result=result, findings=findings)
        try:
            (again,) = rescorer.without(scan, [self.ignore_rules])
        except UnknownEffectError as error:
            message = f"{IGNORE_RULES} cannot work, because {error}."
            return Scan(result=failure(Outcome.ERROR, NOT_RESCORED.reason, message))
        if again and again.risks:
            ignored, left = (
                {
                    label
                    for pattern, labels in parent.profile.risks.items()
                    if any(it.rule and fnmatchcase(it.rule, pattern) for it in found)
                    for label in labels
                }
                for found in (scan.findings, findings)
            )
            risks = tuple(it for it in again.risks if it in left or it not in ignored)
            again = again.model_copy(update={"risks": risks})
        return Scan(result=again or NOT_RESCORED, findings=findings)


def touches(rules: Sequence[str], scan: Scan, rescorer: Rescorer) -> bool:
    """False if none of the rules fired. A report may name one that has no finding of its own."""
    report = (rescorer.reads_reports and scan.report) or ""
    return any(it.rule in rules for it in scan.findings) or any(f'"{it}"' in report for it in rules)


def ignored_rules(scanner: Scanner) -> set[str]:
    """The rules that the scanner ignores, or any of its members."""
    own = scanner.profile.ignore_rules if isinstance(scanner.profile, IgnoringProfile) else ()
    return set(own).union(*map(ignored_rules, scanner.members))


def _rescorer_of(parent: Scanner) -> Rescorer:
    if (fingerprint := parent.info.fingerprint) not in _rescorers:
        _rescorers[fingerprint] = rescorer_for(parent.info, parent)
        atexit.register(_rescorers[fingerprint].close)
    return _rescorers[fingerprint]
