"""What the user asked of one run, made from the settings, and what a resume makes of that."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.pair import Pair
from pytest_skillbench.model.run import LATEST, Criteria, RunInfo, longest_deadline
from pytest_skillbench.runs.rootdir import DEFAULT_DATABASE


@dataclass(frozen=True)
class Setup:
    """What to measure."""

    corpus: str | None = None
    """None only with ``resume``, which then takes it from its run."""
    scanner: str | None = None
    kinds: tuple[str, ...] = ("skill",)
    blind: bool = True
    repeats: int = 1
    sandbox: bool = False
    variants: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subset:
    """Which of the units that pytest selects to scan."""

    targets: Path | None = None
    retry: str | None = None
    limit: int | None = None
    seed: int = 0
    shard: tuple[int, int] | None = None


@dataclass(frozen=True)
class Execution:
    """What the run may download, reuse and spend."""

    fetch: bool = False
    fresh: bool = False
    calls: CallMode = CallMode.AUTO
    dry_run: bool = False
    budget: float | None = None


@dataclass(frozen=True)
class Request:
    setup: Setup
    subset: Subset
    execution: Execution
    criteria: Criteria
    rootdir: Path
    database: Path
    reports: tuple[Path, ...] = ()
    """Those of the command's other runs too, since they must be kept from this one's scanner."""
    pair: Pair | None = None
    """Given where the run must be told from others. ``latest`` is then this pair's own."""
    name: str | None = None
    resume: str | None = None
    deadline: float | None = None
    command: str = ""
    inifile: Path | None = None
    warnings: tuple[str, ...] = ()
    """About the command line."""
    own_variants: Callable[[], Iterable[object]] = tuple
    """Calls the hook through which a project adds variants."""
    typed: Mapping[str, Any] = field(default_factory=dict)
    """The settings that came from the command line. A resume keeps only these."""


def make_request(settings: Mapping[str, Any], typed: Mapping[str, Any], rootdir: Path) -> Request:
    """Sorts the settings into a request. ``typed`` are those of the command line alone."""
    return Request(
        Setup(**_fields_of(Setup, settings)),
        Subset(**_fields_of(Subset, settings)),
        Execution(**_fields_of(Execution, {**settings, "calls": call_mode(settings)})),
        Criteria.given(settings),
        rootdir,
        database(settings, rootdir),
        typed=typed,
        **_fields_of(Request, settings),
    )


def call_mode(settings: Mapping[str, Any]) -> CallMode:
    return CallMode(settings.get("calls") or ("live" if settings.get("fresh") else "auto"))


def database(settings: Mapping[str, Any], rootdir: Path) -> Path:
    return Path(settings.get("db") or rootdir / DEFAULT_DATABASE)


def as_resumed(request: Request, run: RunInfo, corpus: str) -> Request:
    """What was typed, and else the run's own settings: an ini file must not soften its gates.

    ``corpus`` is the name or path that loads the run's corpus again.
    """
    typed = dict(request.typed)
    if request.setup.sandbox and not run.scanner.sandboxed:
        asker = "--skillbench-sandbox" if "sandbox" in typed else "skillbench_sandbox"
        raise SetupError(
            f"The run {run.id} cannot be resumed, because it ran unconfined, and {asker} asks for "
            "the sandbox. Leave out --skillbench-resume to scan everything again, confined."
        )
    if run.criteria.baseline and typed.get("baseline") in (LATEST, run.name):  # now the run itself
        typed.pop("baseline", None)
    scanner, experiment = run.scanner, run.experiment
    own = Setup(
        corpus,
        scanner.name,
        run.scope.kinds,
        experiment.blind,
        experiment.repeats,
        scanner.sandboxed,
        experiment.variants,
    )
    reuse = {"fresh": run.provenance.fresh} | typed
    longest = longest_deadline([run.provenance.deadline, request.deadline])
    return replace(
        request,
        setup=replace(own, **_fields_of(Setup, typed)),
        # The run's plan already is the sample, the shard or the retry.
        subset=Subset(targets=request.subset.targets, seed=run.scope.seed),
        execution=replace(request.execution, fresh=reuse["fresh"], calls=call_mode(reuse)),
        criteria=Criteria.given(typed),
        name=typed.get("name", run.name),
        deadline=typed.get("deadline", longest),
    )


def check_combination(request: Request, resumed: RunInfo | None = None) -> None:
    """Refuses settings that cannot be kept together."""
    criteria = request.criteria.over(resumed.criteria) if resumed else request.criteria
    if not criteria.stop_early:
        return
    if request.criteria.update_baseline:
        raise SetupError(
            "--skillbench-update-baseline needs a whole run, and --skillbench-stop-early gives "
            "only a part. Leave out one of them."
        )
    shard = resumed.scope.shard if resumed else request.subset.shard
    if shard or request.setup.repeats > 1 or request.setup.variants:
        other = "shard" if shard else "variants" if request.setup.variants else "repeat"
        raise SetupError(
            "--skillbench-stop-early needs one scan of each unit, drawn from the whole selection. "
            f"Leave out either it or --skillbench-{other}."
        )
    if not criteria.gates and not criteria.baseline:
        raise SetupError(
            "--skillbench-stop-early stops when the gates are decided, and there is no gate. "
            "Add one, such as --skillbench-min-recall=0.9."
        )


def _fields_of(group: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {it.name: settings[it.name] for it in fields(group) if it.name in settings}
