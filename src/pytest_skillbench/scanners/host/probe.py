"""Says where this interpreter has a scanner's code and libraries, without running any of it."""

from __future__ import annotations

import ast
import glob
import importlib.util
import json
import os
import re
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_STANDARD = os.path.dirname(os.__file__) + os.sep
# An adapter imports this plugin, and an upgrade of it must cost no scans.
_OURS = "pytest_skillbench"
_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)[\w.]* import |import ([\w., ]+))", re.MULTILINE)
_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?")


def main(question: str = "") -> None:
    """Prints the code that a question asks about or, with no question, the interpreter's layout."""
    print("\n" + json.dumps(_code(json.loads(question)) if question else _layout()))


def _layout() -> dict[str, Any]:
    """The folders that this interpreter needs in order to start and to import its packages."""
    # setuptools installs an editable package as an import hook, with no entry on the path.
    hooks = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    return {
        "executable": sys.executable,
        "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
        "path": sys.path,
        "editable": [path for hook in hooks for path in getattr(hook, "MAPPING", {}).values()],
        "user_base": site.USER_BASE if site.USER_SITE in sys.path else None,
    }


def _code(asked: dict[str, Any]) -> dict[str, Any]:
    """Follows imports from modules and scripts. A package is taken whole.

    An installed library that only a package imports is known by its version, and not its files.
    """
    sys.path[:0] = asked["search_first"]
    pending = [*asked["modules"], *(name for each in asked["scripts"] for name in _imports(each))]
    found: dict[str, list[str]] = {}
    installed: set[str] = set()
    while pending:
        if (name := pending.pop()) in found or (name == _OURS and name not in asked["modules"]):
            continue
        found[name] = _paths(name)
        for path in found[name]:
            if _is_installed(path):
                installed.add(name)
            if path.endswith(".py"):
                pending += _imports(path)
            elif not _is_installed(path) and name != _OURS:
                for other in sorted(_package_imports(path)):
                    places = _paths(other)
                    if any(map(_is_installed, places)):
                        installed.add(other)
                    elif any(it.endswith(".py") or _python_files(it, "*.py") for it in places):
                        pending.append(other)
    first = found[asked["modules"][0]] if asked["distribution"] else []
    return {
        "paths": found,
        "version": _version(asked["distribution"], first[0]) if first else None,
        "libraries": _libraries(installed) if installed else {},
        "python": sys.version_info[:2],
    }


def _is_installed(path: str) -> bool:
    return "-packages" + os.sep in path


def _python_files(folder: str, pattern: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True)


def _package_imports(folder: str) -> set[str]:
    """The top-level names that a package imports. Parsing all its files would take a second."""
    names = set()
    for path in _python_files(folder, "**/*.py"):
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            for source, listed in _IMPORT.findall(file.read()):
                names.update(re.findall(r"(?:^|,) *(\w+)", source or listed))
    return names


def _libraries(modules: set[str]) -> dict[str, str]:
    """The versions of the distributions that hold these modules, and of all that they require."""
    from importlib import metadata

    pending = []
    for each in metadata.distributions():
        files = each.read_text("RECORD") or each.read_text("top_level.txt") or ""
        if not modules.isdisjoint(re.findall(r"(?m)^\w+", re.sub(r".*\.dist-info/.*", "", files))):
            pending.append((each.metadata["Name"] or "?", ""))
    versions, seen = {}, set()
    while pending:
        name, extra = pending.pop()
        name = re.sub(r"[-_.]+", "_", name).lower()
        if name == _OURS or (name, extra) in seen:
            continue
        seen.add((name, extra))
        with suppress(metadata.PackageNotFoundError):  # it is for another platform
            fields = metadata.metadata(name)
            versions[name] = fields["Version"]
            for line in fields.get_all("Requires-Dist") or ():
                only_for = re.findall(r"""extra *== *["'](.+?)["']""", line) or [""]
                if extra in only_for and (wanted := _REQUIREMENT.match(line)):
                    extras = {"", *re.findall(r"[\w.-]+", wanted[2] or "")}
                    pending += ((wanted[1], it) for it in extras)
    return versions


def _paths(name: str) -> list[str]:
    """Where a module is. Empty for the standard library, which Python's version stands for."""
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
        and (not path.startswith(_STANDARD) or _is_installed(path))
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
