"""Works out what a run records of its scanner, and the fingerprint under which scans are reused."""

import inspect
import json
import math
import os
import re
from pathlib import Path

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.secrets import Secrets, is_secret_name
from pytest_skillbench.scanners.endpoint import Endpoint, ModelProfile
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.sources import digest_of, hash_file, hash_trees, hash_watched

DRIFT_DAYS = 7.0
_HERE = Path(__file__).parent
_NO_BEARING = re.compile(r".*_(LOG_LEVEL|THREADS|CONCURRENCY|LLM_USER)")


def describe(
    name: str, adapter: str, profile: Profile, build: Build, endpoint: Endpoint | None, root: Path
) -> ScannerInfo:
    hidden = (*profile.secrets, *(endpoint.key_variables if endpoint else ()))
    settings = _settings(profile, build, endpoint, root) | _variables(profile, hidden, root)
    source_hash = build.source_hash
    if patterns := [each for each in profile.watch if not each.startswith("$")]:
        source_hash = digest_of([source_hash, hash_watched(patterns, root)])
    network = profile.network()
    drifts = endpoint is not None or network not in ("none", "unknown")
    reuse_days = DRIFT_DAYS if profile.reuse_days is None and drifts else profile.reuse_days
    priced = isinstance(profile, ModelProfile) and profile.counts_tokens and bool(profile.price)
    secrets = Secrets(hidden)
    return ScannerInfo(
        name=name,
        adapter=adapter,
        version=build.version,
        source_hash=source_hash,
        fingerprint=digest_of([adapter, build.version, source_hash, settings, _our_code(profile)]),
        settings={key: secrets.mask(value) for key, value in sorted(settings.items())},
        model=endpoint.model if endpoint else None,
        uploads_to=profile.uploads_to(endpoint) if isinstance(profile, ModelProfile) else None,
        network=network,
        deterministic=(
            network == "none" and not drifts
            if profile.deterministic is None
            else profile.deterministic
        ),
        reusable=profile.declares_inputs() and reuse_days != 0,
        reuse_days=None if reuse_days == math.inf else reuse_days,
        priced=priced,
        gives_score=profile.gives_score,
    )


def _settings(
    profile: Profile, build: Build, endpoint: Endpoint | None, root: Path
) -> dict[str, str]:
    values = profile.settings(root)
    values |= {key: _content(path) for key, path in profile.files(root).items()}
    values["python"] = build.python_version  # its parser decides which scripts can be read
    if endpoint is not None:
        values |= {key: getattr(endpoint, key) for key in ("provider", "model", "base_url")}
    return {
        key: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for key, value in values.items()
        if value not in (None, [], {})
    }


def _variables(profile: Profile, hidden: tuple[str, ...], root: Path) -> dict[str, str]:
    environment = profile.environment()
    watched = {each.strip("${}") for each in profile.watch if each.startswith("$")}
    own = {name for name in environment if name.startswith(profile.variable_prefixes)}
    deciding = watched | set(profile.env) | {n for n in own if not _NO_BEARING.fullmatch(n)}
    variables = {}
    for name in deciding.intersection(environment).difference(hidden):
        if not is_secret_name(name):
            value = environment[name]
            names_a_file = name in own and os.path.isabs(value) and os.path.isfile(value)
            variables[f"${name}"] = (
                _content(Path(value)) if names_a_file else value.replace(f"{root}/", "./")
            )
    return variables


def _content(path: Path) -> str:
    """Stands for a path, which would differ between machines."""
    return f"sha256:{hash_trees([path])}"


def _our_code(profile: Profile) -> list[str]:
    """The code that calls this scanner and reads its reports, and no other scanner's."""
    files = {_HERE / "host" / "drivers" / f"{profile.driver}.py", _HERE / "parsing/values.py"}
    for kind in type(profile).__mro__:
        if issubclass(kind, Profile):
            files.add(Path(inspect.getfile(kind)))
            files.update(_HERE / name for name in kind.reads_with)
    return sorted(map(hash_file, files))
