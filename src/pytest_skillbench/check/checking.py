"""Puts a scanner through all its checks."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pytest_skillbench.check.checkup import (
    DETERMINISM,
    DIRECTION,
    FAILED_CALLS,
    OUTPUT,
    STAGING,
    VARIANTS,
    CheckResult,
    Checkup,
    failed,
    toml_line,
    unchecked,
)
from pytest_skillbench.check.reading_checks import check_direction, check_failed_calls, check_output
from pytest_skillbench.check.steadiness_checks import (
    check_determinism,
    check_staging,
    check_variants,
)
from pytest_skillbench.check.trials import TrialRunner, sampled
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.gateway.protocol import FaultInjection
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.runs.benchmark import check_upload
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.runs.survey import before_any_run
from pytest_skillbench.scanners.adapters.mapping import MappedProfile
from pytest_skillbench.scanners.client import ScannerClient, StartError
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.routing import CallTerms, Notify
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import workspace
from pytest_skillbench.variants.registry import BUILT_IN, ENCODING

_FROM_SCANS = (OUTPUT, DIRECTION, DETERMINISM, STAGING, VARIANTS)

# Units of each label. Scans that are paid for get the fewest that can show anything, and
# the variants of one class.
_USUAL_LIMIT, _PAID_LIMIT = 25, 1


@before_any_run()
def check_scanner(
    name: str,
    corpus_spec: str,
    rootdir: Path,
    *,
    limit: int | None,
    database: Path,
    sandbox: bool,
    notify: Notify,
) -> Checkup:
    """Runs every check on a sample of the corpus. Without ``limit``, the clock sizes the sample.

    ``database`` is not read: it is named so that a sandbox hides it.
    """
    began = time.monotonic()
    scanner, corpus = load_scanner(name, rootdir), load_corpus(corpus_spec, rootdir)
    check_upload(corpus, scanner.info)
    scanner = confine(scanner, corpus, database, asked=sandbox)
    checker = _Checker(scanner, notify)
    results = checker.by_scanning(corpus, limit)
    if scanner.info.model_backed or scanner.endpoint is not None:
        results[FAILED_CALLS] = checker.by_failing_calls()
    if notice := scanner.edit_notice():
        raise SetupError(notice)
    return Checkup(scanner.info, corpus.info.name, results, checker.scans, time.monotonic() - began)


class _Checker:
    def __init__(self, scanner: Scanner, notify: Notify) -> None:
        self._scanner, self._notify = scanner, notify
        self.scans = 0

    def by_scanning(self, corpus: Corpus, limit: int | None) -> dict[str, CheckResult]:
        scanner, is_paid = self._scanner, self._scanner.endpoint is not None
        units = sampled(corpus, limit or (_PAID_LIMIT if is_paid else _USUAL_LIMIT))
        variants = [it for it in BUILT_IN.values() if it.group == ENCODING or not is_paid]
        try:
            scanner.require_key()
            if is_paid:
                host = scanner.info.uploads_to or "its model"
                self._notify(f"About {2 + 6 * len(units)} scans will make live calls to {host}.")
            with self._runner(CallMode.LIVE) as runner:
                trials = runner.try_out(units, variants, timed=limit is None and not is_paid)
        except SetupError as error:
            return self._without_scans(error)
        return {
            OUTPUT: check_output(scanner.profile, trials),
            DIRECTION: check_direction(scanner.profile, trials),
            DETERMINISM: check_determinism(scanner.info, trials),
            STAGING: check_staging(scanner.info, trials),
            VARIANTS: check_variants(trials),
        }

    def by_failing_calls(self) -> CheckResult:
        """Checks what the scanner does when its model calls fail. No call reaches a model."""
        scanner = self._scanner
        if not scanner.uses_gateway:
            return _past_the_gateway(scanner)
        try:
            with self._runner(CallMode.REPLAY) as runner:
                injections = {fault: runner.scan_with(fault) for fault in FaultInjection}
        except SetupError as error:
            return unchecked(str(error))
        return check_failed_calls(scanner.profile, injections)

    @contextmanager
    def _runner(self, mode: CallMode) -> Iterator[TrialRunner]:
        scanner, terms = self._scanner, CallTerms(mode)
        with (
            closing(Stop()) as stop,
            workspace() as own,
            workspace() as copies,
            ScannerClient(
                scanner, own, None, stop=stop, notify=self._notify, terms=terms
            ) as client,
        ):
            runner = TrialRunner(client, copies)
            try:
                yield runner
            finally:
                self.scans += runner.scans

    def _without_scans(self, error: SetupError) -> dict[str, CheckResult]:
        problem = str(error)
        if isinstance(error, StartError):
            longer = toml_line("start_timeout", round(self._scanner.profile.start_timeout * 4 + 60))
            first = failed(problem, toml=(longer,) if error.timed_out else ())
            rest = unchecked("It did not start.")
        elif self._scanner.endpoint is None:
            first, rest = unchecked(problem), unchecked("Its scans were stopped.")
        else:
            first = unchecked(f"It needs answers from its model, and has none: {problem}")
            rest = unchecked("It needs answers from its model.")
        return dict.fromkeys(_FROM_SCANS, rest) | {OUTPUT: first}


def _past_the_gateway(scanner: Scanner) -> CheckResult:
    profile, why = scanner.profile, scanner.endpoint and scanner.endpoint.no_gateway
    evidence = "Its calls do not pass through the gateway, so none could be made to fail."
    if why or not isinstance(profile, ModelProfile):
        return unchecked(evidence, advice=why or None)
    if not profile.gateway:
        return unchecked(evidence, toml=(toml_line("gateway", True),))
    if not isinstance(profile, MappedProfile):
        return unchecked(evidence)
    advice = "Name the variable from which it reads its model's address."
    return unchecked(
        evidence, advice=advice, toml=(toml_line("base_url_variable", "OPENAI_BASE_URL"),)
    )
