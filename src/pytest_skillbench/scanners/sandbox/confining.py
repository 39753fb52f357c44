"""Turns a scanner into a confined one, or says why that cannot be done."""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.gateway.protocol import GatewayAddress
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME, digest_of
from pytest_skillbench.scanners.process import Launch
from pytest_skillbench.scanners.sandbox.bubblewrap import Sandbox, find_tools
from pytest_skillbench.scanners.sandbox.needs import Needs
from pytest_skillbench.scanners.sandbox.view import Private, SandboxView, real
from pytest_skillbench.scanners.scanner import Scanner

# What programs need in order to be found, to start, and to read text as they do outside.
_ORDINARY = re.compile(
    r"PATH|HOME|LANG|LANGUAGE|LC_\w+|TZ|LD_LIBRARY_PATH|VIRTUAL_ENV|JAVA_HOME|NODE_PATH"
    r"|PYTHON(PATH|HOME|UTF8|IOENCODING|HASHSEED|NOUSERSITE|USERBASE|SAFEPATH)"
    r"|(PY|NOD|RB)ENV_(ROOT|VERSION)|\w+_NUM_THREADS|LITELLM_(MODE|LOCAL_MODEL_COST_MAP)"
)


def confined(scanner: Scanner, private: Private) -> Scanner:
    """Its fingerprint is new, since a scanner that sees less may judge otherwise.

    Raises SetupError, and never gives back a scanner that would run unconfined.
    """
    try:
        if problem := network_problem(scanner):
            raise SetupError(problem)
        sandbox = _sandbox(scanner, private)
    except SetupError as error:
        raise SetupError(f"Scanner {scanner.info.name!r}: {error}") from None
    info, reads = scanner.info, sorted(scanner.profile.sandbox_read)
    shown = f"on, and reads {', '.join(reads)}" if reads else "on"
    update = {
        "sandboxed": True,
        "network": "none",
        "settings": info.settings | {"sandbox": shown},
        "fingerprint": digest_of([info.fingerprint, "sandbox", reads]),
    }
    return replace(scanner, info=info.model_copy(update=update), sandbox=sandbox)


def network_problem(scanner: Scanner) -> str | None:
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


def enclosed(launch: Launch, scanner: Scanner, gateway: GatewayAddress | None) -> Launch:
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
    watched = (each.strip("${}") for each in profile.watch if each.startswith("$"))
    named = {*profile.env, *profile.secrets, *watched}
    return {
        name: value
        for name, value in environment.items()
        if name in named
        or os.environ.get(name) != value
        or _ORDINARY.fullmatch(name)
        or (name.startswith(profile.variable_prefixes) and not is_secret_name(name))
    }


def _sandbox(scanner: Scanner, private: Private) -> Sandbox:
    bwrap, setpriv = find_tools()
    environment = _needed(scanner.profile.environment(), scanner)
    # The temporary folder holds other workers' units, and the gateway's sockets.
    temporary = {real(each) for each in (tempfile.gettempdir(), "/tmp")}
    view = SandboxView(private, (scanner.rootdir, Path(os.path.expanduser("~"))), temporary)
    needs = Needs(scanner, environment, view)
    needs.gather()
    if setpriv and (closed := needs.closed_to_others()):
        raise SetupError(
            f"you are root, so the sandbox runs it as nobody, who may not read {closed[0]}. Let "
            "every user read the scanner's files (chmod -R o+rX), or run as an ordinary user."
        )
    rootdir = view.follow(scanner.rootdir)
    folders = tuple(map(str, (rootdir, *rootdir.parents)))
    sandbox = Sandbox(bwrap, setpriv, *view.settle(), folders, needs.user_base)
    sandbox.check(scanner.python, environment)
    return sandbox
