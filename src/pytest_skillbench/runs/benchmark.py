"""What the user asked for, loaded and checked before anything is scanned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import GIT_PREFIX, LATEST, Criteria, RunInfo
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import first_few
from pytest_skillbench.model.unit import AS_PUBLISHED, Corpus
from pytest_skillbench.runs import joining
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.runs.criteria import Judge, load_judge
from pytest_skillbench.runs.loaded_corpora import Corpora
from pytest_skillbench.runs.opening import PairStore
from pytest_skillbench.runs.outputs import check_outside_units, check_reports
from pytest_skillbench.runs.request import Request, as_resumed, check_combination
from pytest_skillbench.scanners.registry import ScannerMissingError, load_scanner
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.store.database import Store
from pytest_skillbench.variants.registry import choose_variants

DEFAULT_SCANNER = "skillspector"
_DEMO_FALLBACKS = ("cisco", "baseline")


@dataclass(frozen=True)
class ChosenScanner:
    scanner: Scanner
    not_installed: tuple[str, ...] = ()
    """The scanners that the demo would have preferred."""


class Benchmark:
    """One run's request, with the corpus, the judge and the scanner that it names."""

    def __init__(self, request: Request, corpora: Corpora | None = None) -> None:
        self.store, self.corpora = Store(request.database), corpora or Corpora()
        self.deadlines: dict[str, float | None] = {}
        """The deadline of each of the scanner's leaves, by name. The front end sets them."""
        self.resumed = joining.load(self.store, request.resume) if request.resume else None
        own = self.resumed.info if self.resumed else None
        if own:
            request = as_resumed(request, own, _corpus_spec(own, request.rootdir))
        check_combination(request, own)
        self.git_baseline = _git_baseline(request.criteria, own)
        """As in git:main. The judge then gets its baseline once that run is planned."""
        self.judge = _judge(request, self.store, own, self.git_baseline)
        self.request = replace(request, criteria=self.judge.criteria)
        setup, fetch = request.setup, request.execution.fetch
        assert setup.corpus is not None
        self.variants = choose_variants(setup.variants, request.own_variants)
        corpus = self.corpora.load(setup.corpus, request.rootdir, setup.kinds, fetch=fetch)
        warnings = (*request.warnings, *_update_left_out(request, own), *corpus.info.warnings)
        self.corpus = replace(corpus, info=corpus.info.model_copy(update={"warnings": warnings}))
        inputs = (request.database, request.subset.targets)
        check_reports(request.reports, request.rootdir, inputs, [corpus.info.location])
        check_outside_units(request.reports, corpus, request.rootdir)

    @cached_property
    def choice(self) -> ChosenScanner:
        """Loaded on demand, so that listing a corpus's units needs no scanner."""
        return self.checked(_choose_scanner(self.request))

    def checked(self, choice: ChosenScanner) -> ChosenScanner:
        """The choice, confined if it should be. Refuses a scanner that this run cannot use."""
        _check_scanner(choice.scanner.info, self.request, self.judge.policy)
        check_upload(self.corpus, choice.scanner.info)
        asked, reports = self.request.setup.sandbox, self.request.reports
        scanner = confine(
            choice.scanner, self.all_corpora, self.store.path, asked=asked, reports=reports
        )
        return replace(choice, scanner=scanner)

    @property
    def scanner(self) -> Scanner:
        return self.choice.scanner

    @property
    def all_corpora(self) -> Corpus:
        """The run's corpus, with those of the command's other runs among its parts."""
        others = (it for each in self.corpora.loaded.values() for it in (each, *each.parts))
        return replace(self.corpus, parts=tuple(others))

    def filed(self, info: RunInfo) -> RunInfo:
        """A new run's record, as it is to be stored."""
        return info.changed(criteria=self.judge.criteria)


def _corpus_spec(run: RunInfo, rootdir: Path) -> str:
    """The name or path that loads the run's corpus again."""
    spec = run.corpus.name if run.corpus.name in load_datasets(rootdir) else run.corpus.location
    return spec + AS_PUBLISHED * run.corpus.as_published


def _git_baseline(given: Criteria, resumed: RunInfo | None) -> str | None:
    if resumed and resumed.provenance.base_ref:
        raise SetupError(
            f"The run {resumed.id} is the base {resumed.provenance.base_ref} of another run. "
            "Resume that one, which continues both."
        )
    ref = given.baseline or (resumed.criteria.baseline_name if resumed else None)
    if not (ref and ref.startswith(GIT_PREFIX)):
        return None
    if given.update_baseline:
        raise SetupError(
            f"--skillbench-update-baseline writes a file, and {ref} is a commit. Leave it out, or "
            "name a file, as in --skillbench-baseline=baseline.json."
        )
    return ref


def _update_left_out(request: Request, resumed: RunInfo | None) -> Iterator[str]:
    if resumed and resumed.criteria.update_baseline and not request.criteria.update_baseline:
        yield (
            "--skillbench-update-baseline does not carry over to a resume, so no baseline is "
            "written. Run the first command again, which reuses these scans."
        )


def _judge(request: Request, store: Store, resumed: RunInfo | None, git_ref: str | None) -> Judge:
    if git_ref:
        given = request.criteria.model_copy(update={"baseline": None, "update_baseline": False})
        judge = load_judge(given, store, request.rootdir, resumed)
        return replace(judge, criteria=judge.criteria.model_copy(update={"baseline": git_ref}))
    # A baseline is replaced only by a session that asks for it.
    own = resumed and resumed.changed(update_baseline=False)
    first = resumed and resumed.criteria.update_baseline and not resumed.criteria.baseline_id
    if own and first and not request.criteria.update_baseline:
        own = own.changed(baseline=None)  # it was to write that file, and had none to compare with
    if request.pair and request.criteria.baseline == LATEST:
        store = PairStore(store.path, request.pair)
    judge = load_judge(request.criteria, store, request.rootdir, own)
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


def scanner_name(request: Request) -> str:
    """The scanner that a new run will measure. Only the demo's default has to be looked for."""
    if request.setup.scanner is None and request.setup.corpus == "demo":
        return _choose_scanner(request).scanner.info.name
    return request.setup.scanner or DEFAULT_SCANNER


def _choose_scanner(request: Request) -> ChosenScanner:
    names = [request.setup.scanner or DEFAULT_SCANNER]
    if request.setup.scanner is None and request.setup.corpus == "demo":
        names += _DEMO_FALLBACKS
    for index, name in enumerate(names[:-1]):
        try:
            return ChosenScanner(load_scanner(name, request.rootdir), tuple(names[:index]))
        except ScannerMissingError:
            continue
    return ChosenScanner(load_scanner(names[-1], request.rootdir), tuple(names[:-1]))


def _check_scanner(scanner: ScannerInfo, request: Request, policy: Policy) -> None:
    if policy.threshold is not None and scanner.gives_score is False:
        raise SetupError(
            f"The scanner {scanner.name} gives no score, so a threshold cannot judge it. "
            "Leave out --skillbench-threshold."
        )
