"""What the user asked for, loaded and checked before anything is scanned."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import FORMAT, RunInfo, longest_deadline
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import first_few, printable
from pytest_skillbench.model.unit import AS_PUBLISHED, Corpus
from pytest_skillbench.runs import joining
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.runs.criteria import Criteria, Judge
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.scanners.registry import ScannerMissingError, load_scanner
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.store.database import LATEST, Store

DEFAULT_SCANNER = "skillspector"
_DEMO_FALLBACKS = ("cisco", "baseline")


@dataclass(frozen=True)
class Request:
    """pytest's options and ini keys, already merged."""

    corpus: str | None
    """None only with ``resume``, which then takes every setting from its run."""
    overridden_corpora: tuple[str, ...]
    """Those of earlier --skillbench options, which the last one replaced."""
    scanner: str | None
    overridden_scanners: tuple[str, ...]
    rootdir: Path
    database: Path
    name: str | None
    command: str

    kinds: tuple[str, ...]
    targets: Path | None
    retry: str | None
    limit: int | None
    seed: int
    shard: tuple[int, int] | None
    repeats: int

    fetch: bool
    blind: bool
    deadline: float | None
    fresh: bool
    resume: str | None
    dry_run: bool
    budget: float | None
    stop_early: bool

    criteria: Criteria
    reports: tuple[Path, ...]

    typed: frozenset[str]
    """The fields, and parts of the criteria, that were typed. A resume keeps only these."""
    calls: CallMode = CallMode.AUTO
    sandbox: bool = False


@dataclass(frozen=True)
class ChosenScanner:
    scanner: Scanner
    not_installed: tuple[str, ...] = ()
    """The scanners that the demo would have preferred."""


class Benchmark:
    def __init__(self, request: Request) -> None:
        self.store = Store(request.database)
        self.resumed = joining.load(self.store, request.resume) if request.resume else None
        own = self.resumed.info if self.resumed else None
        self.request = request = _as_resumed(request, own) if own else request
        _check_combination(request, own)
        self.judge = _judge(request, self.store, own)
        if request.stop_early and not self.judge.gates:
            raise SetupError(
                "--skillbench-stop-early stops when the gates are decided, and there is no gate. "
                "Add one, such as --skillbench-min-recall=0.9."
            )
        assert request.corpus is not None
        corpus = load_corpus(request.corpus, request.rootdir, request.kinds, fetch=request.fetch)
        self.corpus = _with_override_warnings(corpus, request)
        inputs = (request.database, request.targets)
        check_reports(request.reports, request.rootdir, inputs, [corpus.info.location])

    @cached_property
    def choice(self) -> ChosenScanner:
        """Loaded on demand, so that listing a corpus's units needs no scanner."""
        choice = _choose_scanner(self.request)
        _check_scanner(choice.scanner.info, self.request, self.judge.policy)
        check_upload(self.corpus, choice.scanner.info)
        asked, reports = self.request.sandbox, self.request.reports
        scanner = confine(
            choice.scanner, self.corpus, self.store.path, asked=asked, reports=reports
        )
        return replace(choice, scanner=scanner)

    @property
    def scanner(self) -> Scanner:
        return self.choice.scanner


def _with_override_warnings(corpus: Corpus, request: Request) -> Corpus:
    warnings = []
    if request.overridden_corpora:
        warnings.append(
            f"--skillbench was given more than once, so only {request.corpus} is scanned, and not "
            f"{first_few(request.overridden_corpora)}. To scan several, join them with include in "
            "datasets.toml."
        )
    if request.overridden_scanners:
        warnings.append(
            f"--skillbench-scanner was given more than once, so only {request.scanner} is "
            f"measured, and not {first_few(request.overridden_scanners)}. Run pytest once for "
            "each, and rank the runs with skillbench report."
        )
    every = (*map(printable, warnings), *corpus.info.warnings)
    return replace(corpus, info=corpus.info.model_copy(update={"warnings": every}))


def _as_resumed(request: Request, run: RunInfo) -> Request:
    """What was typed, and else the run's own settings: an ini file must not soften its gates."""
    if request.sandbox and not run.scanner.sandboxed:
        asker = "--skillbench-sandbox" if "sandbox" in request.typed else "skillbench_sandbox"
        raise SetupError(
            f"The run {run.id} cannot be resumed, because it ran unconfined, and {asker} asks for "
            "the sandbox. Leave out --skillbench-resume to scan everything again, confined."
        )
    is_dataset = run.corpus.name in load_datasets(request.rootdir)
    spec = run.corpus.name if is_dataset else run.corpus.location
    own: dict[str, Any] = {
        "corpus": spec + AS_PUBLISHED * run.corpus.as_published,
        "scanner": run.scanner.name,
        "sandbox": run.scanner.sandboxed,
        "kinds": run.scope.kinds,
        "deadline": longest_deadline([run.provenance.deadline, request.deadline]),
        "name": run.name,
        "repeats": run.experiment.repeats,
        "blind": run.experiment.blind,
        "fresh": run.provenance.fresh,
        "stop_early": run.criteria.stop_early,
    }
    own = {field: value for field, value in own.items() if field not in request.typed}
    typed = {part: it for part, it in vars(request.criteria).items() if part in request.typed}
    if run.criteria.baseline and typed.get("baseline") in (LATEST, run.name):  # now the run itself
        typed.pop("baseline", None)
    if (
        run.criteria.baseline and run.format == 1 and "baseline" not in typed
    ):  # it kept only the name
        file = request.rootdir / run.criteria.baseline
        typed["baseline"] = str(file) if file.is_file() else run.criteria.baseline
    if own.get("fresh") and "calls" not in request.typed:
        own["calls"] = CallMode.LIVE
    # The run's plan already is the sample, the shard or the retry.
    narrowing: dict[str, Any] = dict.fromkeys(("limit", "shard", "retry"))
    return replace(request, **own, **narrowing, criteria=Criteria(**typed), seed=run.scope.seed)


def _judge(request: Request, store: Store, resumed: RunInfo | None) -> Judge:
    # A baseline is replaced only by a session that asks for it.
    own = resumed and resumed.changed(format=FORMAT, update_baseline=False)
    judge = Judge(request.criteria, store, request.rootdir, own)
    if judge.file_to_update:
        return judge
    if own and judge.baseline_problem:
        raise SetupError(
            f"The run {own.id} cannot be resumed, because {judge.baseline_problem}. "
            "Name a baseline with --skillbench-baseline."
        )
    return judge


def check_upload(corpus: Corpus, scanner: ScannerInfo) -> None:
    if scanner.model_backed and not corpus.allow_upload:
        raise SetupError(
            f"The dataset {first_few(corpus.forbidding_upload())} forbids upload "
            f"(allow_upload = false), and the scanner {scanner.name} sends skill content to "
            f"{scanner.uploads_to or 'a model'}. Choose a static scanner."
        )


def _choose_scanner(request: Request) -> ChosenScanner:
    names = [request.scanner or DEFAULT_SCANNER]
    if request.scanner is None and request.corpus == "demo":
        names += _DEMO_FALLBACKS
    for index, name in enumerate(names[:-1]):
        try:
            return ChosenScanner(load_scanner(name, request.rootdir), tuple(names[:index]))
        except ScannerMissingError:
            continue
    return ChosenScanner(load_scanner(names[-1], request.rootdir), tuple(names[:-1]))


def _check_combination(request: Request, resumed: RunInfo | None) -> None:
    shard = resumed.scope.shard if resumed else request.shard
    if request.stop_early and request.criteria.update_baseline:
        raise SetupError(
            "--skillbench-update-baseline needs a whole run, and --skillbench-stop-early gives "
            "only a part. Leave out one of them."
        )
    if request.stop_early and (shard or request.repeats > 1):
        other = "--skillbench-shard" if shard else "--skillbench-repeat"
        raise SetupError(
            "--skillbench-stop-early needs one scan of each unit, drawn from the whole selection. "
            f"Leave out either it or {other}."
        )


def _check_scanner(scanner: ScannerInfo, request: Request, policy: Policy) -> None:
    if policy.threshold is not None and scanner.gives_score is False:
        raise SetupError(
            f"The scanner {scanner.name} gives no score, so a threshold cannot judge it. "
            "Leave out --skillbench-threshold."
        )
    if request.budget is not None and not scanner.priced:
        raise SetupError(
            f"--skillbench-budget cannot be kept, because the cost of {scanner.name}'s scans "
            "cannot be measured. That needs a scanner that reports tokens, and a price in its "
            "profile in scanners.toml."
        )
