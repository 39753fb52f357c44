"""Turns a scanner into a confined one, or says why that cannot be done."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.gateway.protocol import GatewayAddress
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.model.text import first_few
from pytest_skillbench.scanners.adapters.mapping import MappedProfile
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME, digest_of
from pytest_skillbench.scanners.process import Launch
from pytest_skillbench.scanners.profile import ORDINARY_VARIABLE
from pytest_skillbench.scanners.sandbox.bubblewrap import Sandbox, find_tools
from pytest_skillbench.scanners.sandbox.view import PrivatePaths, RequiredPaths, SandboxView, real
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.undeclared import mentioned_inputs, with_undeclared_inputs

_SHOWN_NAMES = 5


def confined(scanner: Scanner, private: PrivatePaths, *, by_default: bool) -> Scanner:
    """The scanner with a sandbox, and a new fingerprint, since it may now judge otherwise.

    Raises SetupError, and never gives back a scanner that would run unconfined.
    """
    try:
        if problem := _network_problem(scanner):
            raise SetupError(problem)
        sandbox = _sandbox(scanner, private, by_default)
    except SetupError as error:
        why = (
            "\nIt may be an agent, which could read the labels or obey a sample, so it is confined "
            "on any corpus but the demo. To run it unconfined, add sandbox = false to its table "
            f"in {CONFIG_NAME}."
        )
        raise SetupError(f"Scanner {scanner.info.name!r}: {error}{why * by_default}") from None
    info, reads = scanner.info, sorted(scanner.profile.sandbox_read)
    shown = f"on, and reads {', '.join(reads)}" if reads else "on"
    update = {
        "sandboxed": True,
        "network": "none",
        "settings": info.settings | {"sandbox": shown},
        "fingerprint": digest_of([info.fingerprint, "sandbox", reads]),
    }
    return with_undeclared_inputs(
        replace(scanner, info=info.model_copy(update=update), sandbox=sandbox)
    )


def _network_problem(scanner: Scanner) -> str | None:
    """Why a scanner cannot do with the gateway alone, and the remedy."""
    endpoint, network = scanner.endpoint, scanner.profile.network()
    unconfined = "run it without the sandbox"
    if network not in ("none", "unknown"):
        return (
            f"it needs the network for {network}, and the sandbox has none. Switch that off in "
            f"{CONFIG_NAME}, or {unconfined}."
        )
    if endpoint is None or scanner.uses_gateway:
        return None
    problem = (
        "the sandbox reaches only the gateway, and this scanner's calls do not pass through it"
    )
    if endpoint.no_gateway:
        return f"{problem}. {endpoint.no_gateway} Choose another scanner, or {unconfined}."
    if not getattr(scanner.profile, "gateway", True):
        return f"{problem}. Leave out gateway = false, or {unconfined}."
    return (
        f'{problem}. Add base_url_variable = "NAME", the variable in which it reads its model\'s '
        f"address, with provider or base_url; or {unconfined}."
    )


def sandboxed_launch(launch: Launch, scanner: Scanner, gateway: GatewayAddress | None) -> Launch:
    """The same launch in the scanner's sandbox, if it has one."""
    if (sandbox := scanner.sandbox) is None:
        if scanner.profile.sandbox:
            raise SetupError(f"Scanner {scanner.info.name!r} asks for a sandbox, and has none.")
        return launch
    environment = _needed(launch.environment, scanner)
    if sandbox.user_base:  # its home is the scratch folder
        environment["PYTHONUSERBASE"] = sandbox.user_base
    return replace(launch, environment=environment, sandbox=sandbox, gateway=gateway)


def _needed(environment: dict[str, str], scanner: Scanner) -> dict[str, str]:
    """The ordinary variables, those that the profile names, and those that its adapter sets."""
    profile = scanner.profile
    named = {*profile.env, *profile.secrets, *profile.watched_variables()}
    inherited = os.environ | profile.redirection.variables
    return {
        name: value
        for name, value in environment.items()
        if name in named
        or inherited.get(name) != value
        or ORDINARY_VARIABLE.fullmatch(name)
        or (name.startswith(profile.variable_prefixes) and not is_secret_name(name))
    }


def _sandbox(scanner: Scanner, private: PrivatePaths, by_default: bool) -> Sandbox:
    bwrap, setpriv = find_tools()
    environment = _needed(scanner.profile.environment(), scanner)
    # The temporary folder holds other workers' units, and the gateway's sockets.
    temporary = {real(each) for each in (tempfile.gettempdir(), "/tmp")}
    view = SandboxView(private, (scanner.rootdir, Path(os.path.expanduser("~"))), temporary)
    needs = RequiredPaths(scanner, environment, view)
    needs.gather()
    if setpriv and (closed := needs.closed_to_others()):
        raise SetupError(
            f"you are root, so the sandbox runs it as nobody, who may not read {closed[0]}. Let "
            "every user read the scanner's files (chmod -R o+rX), or run as an ordinary user."
        )
    rootdir = view.follow(scanner.rootdir)
    folders = tuple(map(str, (rootdir, *rootdir.parents)))
    overlay = scanner.profile.redirection.overlay
    sandbox = Sandbox(bwrap, setpriv, *view.settle(), folders, needs.user_base, overlay)
    sandbox.check(scanner.python, environment)
    if missed := _missed(scanner, sandbox, view, environment, by_default):
        raise SetupError(
            f"it names {first_few(missed, _SHOWN_NAMES)}, which the sandbox would keep from it, "
            "and so might change its verdicts. Add what it reads to watch, or to sandbox_read if "
            "that decides no verdict."
            + " If it needs none of that, add sandbox = true."
            * by_default
        )
    return sandbox


def _missed(
    scanner: Scanner,
    sandbox: Sandbox,
    view: SandboxView,
    environment: dict[str, str],
    by_default: bool,
) -> list[str]:
    """What it names and would not find. A scanner without its rules may pass every skill.

    Someone who asks for the sandbox answers for their own files, but not for an installed launcher.
    """
    if not isinstance(scanner.profile, MappedProfile):  # we know what a built-in scanner needs
        return []
    rootdir, sources = real(scanner.rootdir), scanner.sources.listed if scanner.sources else ()
    launchers = [it.path for it in sources if it.launcher and rootdir not in real(it.path).parents]
    named = mentioned_inputs(scanner, None if by_default else launchers)
    shown = set(map(Path, sandbox.shown))
    partly_shown = {folder for path in shown for folder in path.parents}
    missed = [
        os.path.relpath(path, rootdir) if rootdir in path.parents else str(path)
        for path in sorted(named.paths - partly_shown)
        if shown.isdisjoint((path, *path.parents))
        and (path.name == ".env" or not view.is_private(path))
    ]
    if by_default:
        missed += [f"${name}" for name in sorted(named.variables - environment.keys())]
        missed += [f"the service behind {name}" for name in scanner.profile.secrets]
    return missed
