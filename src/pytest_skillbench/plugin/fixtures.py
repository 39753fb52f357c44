"""The skill and skill_scan fixtures, for a project's own assertions over a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass

import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Failed, Finding, Scan
from pytest_skillbench.model.unit import Corpus, Label, Unit, UnitLabel, is_held_out
from pytest_skillbench.plugin.collection import SkillMarks, shown_id
from pytest_skillbench.plugin.console import Console
from pytest_skillbench.plugin.outcomes import OutcomeRules, may_print_sample_text
from pytest_skillbench.plugin.settings import (
    call_mode,
    database,
    displayed,
    item_deadline,
    session_deadline,
    setting,
)
from pytest_skillbench.runs.benchmark import DEFAULT_SCANNER, check_upload
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.runs.pairs import scanner_names
from pytest_skillbench.runs.scanning import Job, ScanWorker
from pytest_skillbench.runs.survey import EarlierScans, survey
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.routing import CallTerms
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import sweep_abandoned
from pytest_skillbench.store.database import Store

_CORPORA = pytest.StashKey[dict[str, Corpus]]()
_SCANS = pytest.StashKey[dict[tuple[str, str], "_FixtureScans"]]()
_USAGE = 'Mark the test with the corpus to use, as in @pytest.mark.skillbench("demo").'


@dataclass(frozen=True)
class Skill:
    """A labelled unit. It has no path, because its files may be live malware."""

    id: str
    label: UnitLabel
    facets: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class SkillScan:
    """What a scanner said of a unit."""

    verdict: Label
    score: float | None
    findings: tuple[Finding, ...]


@dataclass(frozen=True, repr=False)  # pytest prints parameters, and a unit may hold its text
class _FixtureParam:
    corpus: Corpus
    unit: Unit
    scanner: str


class _FixtureScans:
    """Scans a corpus's units as tests ask for them, outside any run, and stores the scans."""

    def __init__(self, config: pytest.Config, corpus: Corpus, scanner_name: str) -> None:
        self._store = store = Store(database(config))
        scanner = load_scanner(scanner_name, config.rootpath)
        scanner = confine(scanner, corpus, store.path, asked=bool(setting(config, "sandbox")))
        check_upload(corpus, scanner.info)
        sweep_abandoned()
        self.allowance = max(leaf.profile.allowance() for leaf in scanner.leaves)
        self._tasks = {task.unit.id: task for task in survey(corpus, corpus.units)}
        self._earlier = EarlierScans.of(store, scanner, fresh=bool(setting(config, "fresh")))
        self._scans: dict[str, Scan] = {}
        self._stop = Stop()
        terms = CallTerms(call_mode(config)).after(store.runs(), scanner.info)
        job = Job(None, scanner, None, True, store.path, terms)
        self._worker = ScanWorker(job, "tests", self._stop, Console(config).notify)

    def scan(self, unit: Unit, deadline: float | None) -> Scan:
        task = self._tasks[unit.id]
        scan = self._scans.get(unit.id) or self._earlier.find_with_findings(task)
        if scan is None:
            if self._stop.reason:
                raise SetupError(self._stop.reason)
            entry, _ = self._worker.scan(self._earlier.with_members(task), deadline)
            scan = self._scans[unit.id] = entry.scan
        return scan

    def close(self) -> None:
        self._worker.close()
        self._stop.close()
        self._store.try_folding()


class _ScanDeadlines:
    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """As in a benchmark, the timeout bounds the scan and leaves out the scanner's start-up."""
        scans = "skill_scan" in getattr(item, "fixturenames", ()) and item.get_closest_marker(
            "skillbench"
        )
        return True if scans else None


def parametrize(metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
    config, wanted = metafunc.config, dict(marker.kwargs)
    if "skill" not in metafunc.fixturenames:
        return
    scanner = wanted.pop("scanner", None) or setting(config, "scanner") or DEFAULT_SCANNER
    spec = marker.args[0] if marker.args else wanted.pop("corpus", None)
    try:
        if spec is None:
            raise SetupError(_USAGE)
        corpus = _corpus(config, str(spec))
        units = _matching(corpus, wanted)
        names = scanner_names(str(scanner), config.rootpath)
    except SetupError as error:
        raise pytest.fail.Exception(displayed(str(error)), pytrace=False) from None
    marks = SkillMarks()
    params = [
        pytest.param(
            _FixtureParam(corpus, it, name),
            id=f"{name}:{shown_id(it)}" if names[1:] else shown_id(it),
            marks=marks.of(it),
        )
        for name in names
        for it in units
    ]
    metafunc.parametrize("skill", params, indirect=True)
    if not config.pluginmanager.has_plugin("skillbench-deadlines"):
        config.pluginmanager.register(_ScanDeadlines(), "skillbench-deadlines")


def skill(request: pytest.FixtureRequest) -> Skill:
    unit = _param(request).unit
    return Skill(unit.id, unit.label, unit.facets)


def skill_scan(request: pytest.FixtureRequest) -> SkillScan:
    param, config = _param(request), request.config
    try:
        scans = _scans(config, param)
        default = session_deadline(config, scans.allowance)
        scan = scans.scan(param.unit, item_deadline(request.node, default))
    except SetupError as error:
        raise pytest.fail.Exception(displayed(str(error)), pytrace=False) from None
    if isinstance(result := scan.result, Failed):
        quoting = may_print_sample_text(config) and not is_held_out(param.unit.facets)
        ending = OutcomeRules(Policy(), gated=False, strict=False).ending(
            param.unit.label, result, quoting=quoting
        )
        pytest.fail(displayed(ending.message), pytrace=False)
    return SkillScan(result.verdict, result.score, scan.findings)


def _param(request: pytest.FixtureRequest) -> _FixtureParam:
    callspec = getattr(request.node, "callspec", None)
    param = callspec.params.get("skill") if callspec else None
    if not isinstance(param, _FixtureParam):
        pytest.fail(_USAGE, pytrace=False)
    return param


def _corpus(config: pytest.Config, spec: str) -> Corpus:
    corpora = config.stash.setdefault(_CORPORA, {})
    if spec not in corpora:
        corpora[spec] = load_corpus(spec, config.rootpath, fetch=bool(setting(config, "fetch")))
    return corpora[spec]


def _matching(corpus: Corpus, wanted: Mapping[str, object]) -> list[Unit]:
    """The units with these facets. It refuses an empty choice, which could never fail."""
    known = {"label", *(facet for unit in corpus.units for facet in unit.facets)}
    for facet in wanted.keys() - known:
        raise SetupError(f"{corpus.info.name} has no facet {facet!r}. {suggestion(facet, known)}")
    marks = SkillMarks()
    units = [
        unit
        for unit in (corpus.units if "label" in wanted else corpus.labelled_units)
        if all(marks.of(unit).kwargs.get(facet) == value for facet, value in wanted.items())
    ]
    if not units:
        raise SetupError(f"No unit of {corpus.info.name} has {wanted}. Check the marker's values.")
    return units


def _scans(config: pytest.Config, param: _FixtureParam) -> _FixtureScans:
    opened, key = config.stash.setdefault(_SCANS, {}), (param.corpus.info.location, param.scanner)
    if key not in opened:
        opened[key] = _FixtureScans(config, param.corpus, param.scanner)
        config.add_cleanup(opened[key].close)
    return opened[key]
