"""Says where this interpreter has a scanner's code, without running any of it."""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import sys
from collections.abc import Iterator

_STANDARD = os.path.dirname(os.__file__) + os.sep


def main(question: str) -> None:
    """A package is taken whole. The imports of a script or a lone module are followed."""
    asked = json.loads(question)
    sys.path[:0] = asked["search_first"]
    pending = [*asked["modules"], *(name for each in asked["scripts"] for name in _imports(each))]
    found: dict[str, list[str]] = {}
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = _paths(name)
            for path in found[name]:
                pending += _imports(path) if path.endswith(".py") else ()
    if "pytest_skillbench" not in asked["modules"]:
        found.pop("pytest_skillbench", None)  # an adapter imports it; an upgrade must cost no scans
    first = found[asked["modules"][0]] if asked["distribution"] else []
    version = _version(asked["distribution"], first[0]) if first else None
    print("\n" + json.dumps({"paths": found, "version": version, "python": sys.version_info[:2]}))


def _paths(name: str) -> list[str]:
    """Empty for the standard library, which Python's version stands for."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    paths = [] if spec is None else list(spec.submodule_search_locations or [spec.origin or ""])
    return [
        path
        for path in paths
        if os.path.isabs(path)
        and os.path.exists(path)
        and (not path.startswith(_STANDARD) or "-packages" + os.sep in path)
    ]


def _imports(script: str) -> Iterator[str]:
    try:
        with open(script, "rb") as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return  # it will not run either
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Constant) and node.value == "console_scripts":
            yield from _entry_points(os.path.basename(script))  # setuptools' older kind of script


def _entry_points(script: str) -> Iterator[str]:
    from importlib import metadata

    for distribution in metadata.distributions():
        for entry in distribution.entry_points:
            if entry.name == script:
                yield entry.value.replace(":", ".").partition(".")[0]


def _version(distribution: str, package: str) -> str | None:
    from importlib import metadata  # slow to import

    try:
        found = metadata.distribution(distribution)
    except metadata.PackageNotFoundError:
        return None
    # A checkout on PYTHONPATH hides the installed package, whose version is not the checkout's.
    installed = str(found.locate_file(os.path.basename(package)))
    hidden = os.path.exists(installed) and not os.path.samefile(installed, package)
    return None if hidden else found.version
