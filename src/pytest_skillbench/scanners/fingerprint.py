"""Works out what a run records of its scanner, and the fingerprint under which scans are reused."""

import hashlib
import inspect
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.scanner_files import file_list
from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.profile import ORDINARY_VARIABLE, Profile
from pytest_skillbench.scanners.project import (
    checkout_of,
    given_files,
    lock_files,
    refuse_other_copy,
    uncovered_digests,
)
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.sources import CoveredPath, Sources, watched

CONFIG_NAME = "scanners.toml"
DRIFT_DAYS = 7.0
_IRRELEVANT = re.compile(r".*_(LOG_LEVEL|THREADS|CONCURRENCY|LLM_USER)")


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def describe(
    name: str, adapter: str, profile: Profile, build: Build, endpoint: Endpoint | None, root: Path
) -> tuple[ScannerInfo, Sources]:
    """The scanner's record, with its fingerprint, and the files to check during a run."""
    hidden = (*profile.secrets, *(endpoint.key_variables if endpoint else ()))
    environment = profile.environment()
    variables = _variables(profile, environment, hidden)
    named = profile.files(root) | _files_in(variables, profile)
    watch = [watched(each, root) for each in profile.watch if not each.startswith("$")]
    refuse_other_copy(build, watch, root)
    sources = Sources(
        [
            *build.code,
            *watch,
            *_added_adapter(profile),
            *(CoveredPath(*each) for each in named.items()),
        ],
        ignored=[root / CONFIG_NAME],  # its keys count, and its comments and prices do not
    )
    sources.drop_stale_bytecode(environment.get("PYTHONPYCACHEPREFIX"))
    digests = sources.digests
    if profile.declares_inputs():  # its scans are reused, so nothing that it is given may be missed
        digests = _further_inputs(profile, build, variables, sources, root) | digests
    source_hash = digest_of(digests) if digests else None

    values = profile.settings(root) | {k: v.replace(f"{root}/", "./") for k, v in variables.items()}
    values |= {key: _content(key, sources) for key in named}
    values["python"] = build.python_version  # its parser decides which scripts can be read
    values["launchers"] = [_place(each, _root_of(each, profile, root)) for each in build.launchers]
    if endpoint is not None:
        values |= {key: getattr(endpoint, key) for key in ("provider", "model", "base_url")}
    settings = {key: value for key, value in values.items() if value not in (None, [], {})}
    deciding = [adapter, profile.adapter_version, build.version, source_hash]

    network = profile.network()
    drifts = endpoint is not None or network not in ("none", "unknown")
    is_steady = not (drifts or profile.secrets)  # a secret is the key to some service
    reuse_days = DRIFT_DAYS if profile.reuse_days is None and drifts else profile.reuse_days
    no_reuse = _unseen_code(build, watch, root) if profile.declares_inputs() else None
    # A watched value is recorded as its digest, which masking would only blur.
    secrets = profile.model_copy(update={"watch": ()}).masker(endpoint)
    info = ScannerInfo(
        name=name,
        adapter=adapter,
        adapter_version=profile.adapter_version,
        version=build.version,
        source_hash=source_hash,
        files=file_list(digests),
        fingerprint=digest_of([*deciding, _without_defaults(settings, profile)]),
        settings={key: secrets.mask(_shown(value)) for key, value in sorted(settings.items())},
        model=endpoint.model if endpoint else None,
        uploads_to=profile.uploads_to(endpoint),
        network=network,
        deterministic=is_steady if profile.deterministic is None else profile.deterministic,
        reusable=profile.declares_inputs() and reuse_days != 0 and no_reuse is None,
        no_reuse=no_reuse,
        reuse_days=None if reuse_days == math.inf else reuse_days,
        priced=profile.price_at(endpoint) is not None
        and (profile.counts_tokens or profile.uses_gateway(endpoint)),
        gives_score=profile.has_score(),
    )
    return info, sources


def _variables(
    profile: Profile, environment: dict[str, str], hidden: tuple[str, ...]
) -> dict[str, str]:
    """The environment variables that may change a verdict, by "$NAME". No secret is among them."""
    listed = profile.watched_variables() | set(profile.env)
    own = {name for name in environment if name.startswith(profile.variable_prefixes)}
    deciding = listed | {n for n in own if not _IRRELEVANT.fullmatch(n)}
    names = sorted(deciding.intersection(environment).difference(hidden))
    ours = profile.redirection.search_first
    return {f"${it}": environment[it].removeprefix(ours) for it in names if not is_secret_name(it)}


def _further_inputs(
    profile: Profile, build: Build, variables: dict[str, str], sources: Sources, root: Path
) -> dict[str, str]:
    """Digests of its libraries' versions, its lock files, and the files among its arguments."""
    typed = profile.watched_variables() | set(profile.env)
    assigned = [
        f"{name}={variables[f'${name}']}"
        for name in sorted(typed)
        if f"${name}" in variables and not ORDINARY_VARIABLE.fullmatch(name)
    ]
    paths = [*lock_files(build, root), *given_files([*assigned, *profile.arguments()], root)]
    digests = uncovered_digests(paths, sources, root)
    for name, version in sorted(build.libraries):  # Node may hold several versions of one
        digests[f"{name} (library)"] = digest_of([digests.get(f"{name} (library)"), version])
    return digests


def _files_in(variables: dict[str, str], profile: Profile) -> dict[str, Path]:
    """The files that the scanner's own variables name."""
    return {
        name: Path(value)
        for name, value in variables.items()
        if name[1:].startswith(profile.variable_prefixes)
        and os.path.isabs(value)
        and os.path.isfile(value)
    }


def _content(key: str, sources: Sources) -> str:
    """A digest of the files that a key names, in place of a path that differs by machine."""
    own = {name: each for name, each in sources.digests.items() if name.partition("/")[0] == key}
    return f"sha256:{digest_of(own)}"


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("pytest_skillbench.")


def _added_adapter(profile: Profile) -> Iterator[CoveredPath]:
    """The source files of an adapter from another package, which declares no version."""
    for kind in type(profile).__mro__:
        if issubclass(kind, Profile) and not _is_ours(kind):
            path = Path(inspect.getfile(kind))
            yield CoveredPath(path.name, path)


def _without_defaults(settings: dict[str, Any], profile: Profile) -> dict[str, Any]:
    """The settings that differ from their defaults, so that a new key changes no fingerprint."""
    ours: Any = next(kind for kind in type(profile).__mro__ if _is_ours(kind))
    defaults = {key: field.default for key, field in ours.model_fields.items()}
    return {key: value for key, value in settings.items() if value != defaults.get(key)}


def _place(launcher: Path, root: Path) -> str:
    """A launcher's path from the rootdir. Two copies of one may start different code."""
    return os.path.relpath(launcher.resolve(), root.resolve())


def _root_of(launcher: Path, profile: Profile, root: Path) -> Path:
    """The user's rootdir, for a launcher that a temporary checkout does not hold."""
    top = checkout_of(root) if (own := profile.redirection.rootdir) else None
    return own if own and top and not launcher.resolve().is_relative_to(top) else root


def _unseen_code(build: Build, watch: list[CoveredPath], root: Path) -> str | None:
    """Why scans cannot be reused, if an installed launcher starts code that nothing covers."""
    for launcher in build.launchers:
        folder = launcher.resolve().parent
        if folder.is_relative_to(root.resolve()) and folder.name not in ("bin", ".bin"):
            continue  # the user's own script, for which watch is their word
        installation = folder.parent if folder.name in ("bin", ".bin") else folder
        if root.resolve().is_relative_to(installation) and installation != root.resolve():
            installation = folder  # ~/bin says nothing of the rest of the home folder
        if not any(_overlap(each.path.resolve(), installation) for each in watch):
            return (
                f"{launcher.name} is a script that may start other code. To reuse its scans, add "
                f"that code to watch; it may be in {_place(installation, root)}."
            )
    return None


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
