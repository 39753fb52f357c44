"""How one scan ended, and what the scanner said."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, FiniteFloat

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.calls import Call
from pytest_skillbench.model.unit import Label

MAX_COUNT = 2**53
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
PATTERN_PREFIX = "re:"
_PATTERN_SECONDS = 0.25


class Outcome(StrEnum):
    SCORED = "scored"
    DEGRADED = "degraded"
    TIMEOUT = "timeout"
    AUTH_FAILED = "auth_failed"
    REJECTED = "rejected"
    ERROR = "error"
    NOT_SCANNED = "not_scanned"


class Scored(Record):
    """The requested analysis ran and gave a verdict."""

    outcome: Literal[Outcome.SCORED] = Outcome.SCORED
    verdict: Label
    said: Text | None = None
    """The scanner's own word for it, such as ``DO_NOT_INSTALL``."""
    score: FiniteFloat | None = None
    """The scanner's score. Higher is more dangerous."""
    caveats: tuple[Text, ...] = ()
    """Reason codes for limits that a second try would meet again."""
    risks: tuple[Text, ...] | None = None
    """The risk labels that it predicts; None if the scanner predicts none at all."""


class Failed(Record):
    """A scan that ended without a verdict."""

    outcome: Literal[
        Outcome.DEGRADED,
        Outcome.TIMEOUT,
        Outcome.AUTH_FAILED,
        Outcome.REJECTED,
        Outcome.ERROR,
        Outcome.NOT_SCANNED,
    ]
    reason: Text
    """A short code, the same for every failure of one kind."""
    message: Text
    """What went wrong. It may quote the unit, so it stays out of scorecards and reports."""
    said: Text | None = None
    """What the scanner answered all the same. It is stored and never scored."""


Result = Scored | Failed

NEVER_REACHED = Failed(
    outcome=Outcome.NOT_SCANNED, reason="not_reached", message="The run ended before this unit."
)


UNKNOWN_REASON = "unknown_reason:"
"""Starts a caveat or a failure's reason that holds a scanner's code which we do not know."""
UNLISTED_EXIT_CODE = "exit_code:"
"""Starts a failure's reason that holds the exit code which voided a readable report."""


def remedy_for(code: str, *, scored: bool) -> str | None:
    """What the user can do about a caveat or a failure's reason, where the code does not say."""
    if code.startswith(UNLISTED_EXIT_CODE):
        number = code.removeprefix(UNLISTED_EXIT_CODE)
        return (
            f"The scanner's exit code {number} voided a readable report. If it exits so for a "
            f"finding, add {number} to exit_codes in its profile, as in exit_codes = [0, {number}]."
        )
    if not code.startswith(UNKNOWN_REASON):
        return None
    unknown = code.removeprefix(UNKNOWN_REASON)
    listing = f'add caveats = ["{unknown}"] to the scanner\'s table in scanners.toml'
    if scored:
        return (
            f"The scanner's reason {unknown} is unknown, and was taken for a limit of the unit. "
            f"If that is right, {listing}."
        )
    return (
        f"The scanner's reason {unknown} is unknown, and may be a failure. Upgrade "
        f"pytest-skillbench. If it is only a limit of the unit and not fatal, {listing}."
    )


class Finding(Record):
    rule: Text | None = None
    severity: Text | None = None
    file: Text | None = None
    line: Count | None = None
    message: Text | None = None
    artefact: bool = False
    """The benchmark's settings caused it, not the unit. Rule tables leave it out."""


class Component(Record):
    """A file that the scanner says it looked at."""

    path: Text
    type: Text | None = None
    size: Count | None = None
    executable: bool | None = None


class Effort(Record):
    """What a scan took, over all its attempts. None is unknown, never zero."""

    seconds: FiniteFloat | None = None
    attempts: Count = 1
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    cost: FiniteFloat | None = None
    """The cost in US dollars. Like the tokens, it leaves out replayed calls."""
    live_calls: Count | None = None
    """This and the rest are None if the scanner's calls did not pass through the gateway."""
    replayed_calls: Count | None = None
    missing_calls: Count | None = None
    """Calls that were not recorded, in a run that may make no live call."""
    unmatched_calls: Count | None = None
    """Calls that were live or missing, although a recording for the same bytes went unused."""
    saved: FiniteFloat | None = None
    """What the replayed calls would have cost."""
    missing_cost: FiniteFloat | None = None
    """An estimate of what the missing calls would cost."""
    answers: str | None = None
    """The recordings that its result rests on: the first 8 digits of each id, sorted, with spaces.

    Two scans with the same answers heard the same from the model. None if that is not known.
    """


class Scan(Record):
    result: Result
    findings: tuple[Finding, ...] = ()
    components: tuple[Component, ...] = ()
    report: Text | None = None
    """The scanner's raw report."""
    effort: Effort = Field(default_factory=Effort)
    calls: tuple[Call, ...] = ()
    log: Text | None = None
    """The end of what the scanner printed, its report aside. It may quote the unit."""
    traceback: Text | None = None
    """The traceback of the exception that a Python scanner raised."""


def _publishable(settings: dict[str, str]) -> dict[str, str]:
    """Puts a digest in place of each variable's value, and masks the password in any address.

    It also runs on an older record, which then compares with a new one and is safe to print.
    """

    def fit(name: str, value: str) -> str:
        if name.startswith("$") and not re.fullmatch("sha256:[0-9a-f]{12,}", value):
            return f"sha256:{hashlib.sha256(value.encode()).hexdigest()[:12]}"
        return re.sub(r"(://(?:[^\s/:@]*:)?)[^\s/]+@", r"\1***@", value)

    return {name: fit(name, value) for name, value in settings.items()}


class ScannerInfo(Record):
    """What a run records and reports about its scanner. It holds no secret."""

    name: Text
    adapter: str
    adapter_version: int | None = None
    """The version of our way of calling this scanner and reading its reports."""
    version: Text | None = None
    source_hash: str | None = None
    """A hash of its code and rule files, since two builds may share a version."""
    files: dict[Text, Annotated[str, Field(pattern="^[0-9a-f]{8}$")]] = Field(default_factory=dict)
    """What the source hash covers, for ``scanner_files.changed_files``."""
    fingerprint: str
    """A hash of all that decides its verdicts. Scans are reused only under the same one."""
    settings: Annotated[dict[str, Text], AfterValidator(_publishable)] = Field(default_factory=dict)
    """The settings and environment variables that the fingerprint covers."""
    surroundings: str | None = None
    """A digest that is equal where its unwatched inputs are. None if nothing can show that."""
    model: Text | None = None
    uploads_to: Text | None = None
    """The host that receives skill content."""
    network: Text = "unknown"
    """What else it contacts, in a few words: "none", "OSV.dev look-ups", "unknown"."""
    deterministic: bool = False
    reusable: bool = False
    """The fingerprint covers all its inputs."""
    no_reuse: Text | None = None
    """Why it is not reusable although it has ``watch``, and the remedy."""
    reuse_days: float | None = None
    """How long a scan may be reused; None is for ever."""
    priced: bool = False
    """Its scans carry a cost."""
    gives_score: bool | None = None
    """Whether its verdicts have scores. None where only its output can tell."""
    sandboxed: bool = False
    """It ran confined. The fingerprint says so too, so no unconfined scan is reused."""

    @property
    def model_backed(self) -> bool:
        return self.model is not None or self.uploads_to is not None

    @property
    def is_free(self) -> bool:
        """It is known to cost no money. One whose network is unknown may call a paid service."""
        return not (self.model_backed or self.priced or self.network == "unknown")


def fired_rules(findings: Iterable[Finding]) -> set[str]:
    """The rules that the findings name, less those that the benchmark's settings caused."""
    return {it.rule for it in findings if it.rule and not it.artefact}


def sum_if_known(parts: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    every = list(parts)
    return None if None in every else sum(filter(None, every))


def meets(markers: Iterable[str], findings: Sequence[Finding]) -> bool:
    """Whether every marker matches some finding. A pattern that runs too long matches none."""
    real = [finding for finding in findings if not finding.artefact]
    try:
        return all(any(_matches(marker, finding) for finding in real) for marker in markers)
    except TimeoutError:
        return False


def _matches(marker: str, finding: Finding) -> bool:
    rule, file, message = finding.rule or "", finding.file or "", finding.message or ""
    if marker.startswith(PATTERN_PREFIX):
        return _search(marker.removeprefix(PATTERN_PREFIX), (rule, file, message))
    wanted = marker.casefold()
    # Rules and files match whole, so that E1 is not E10 and run.sh is not dry-run.sh.
    names_file = f"/{file}".casefold().endswith("/" + wanted.replace("\\", "/"))
    # The category data_exfiltration is another scanner's "Data Exfiltration".
    in_message = wanted.replace("_", " ") in message.casefold().replace("_", " ")
    return wanted == rule.casefold() or names_file or in_message


def _search(pattern: str, texts: Iterable[str]) -> bool:
    import regex  # unlike re it has a time limit, and a corpus writes both pattern and text

    return any(regex.search(pattern, text, timeout=_PATTERN_SECONDS) for text in texts)
