"""Keeps a Python process on a temporary checkout, and out of the user's working tree.

A copy of this file, with a call of ``install`` at its end, is the ``sitecustomize`` of a git
baseline's scanner and of its children.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator

_EXIT_CODE = 70
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_CISCO_HELPER = "skill-scanner-cel-go"  # it gets its rules on its input
_READ_NO_RULES = ("ldconfig", "uname", "chmod", "rm")  # for the standard library, and our cleanup
NEEDS_BUBBLEWRAP = (
    "Only bubblewrap can keep that out of the working tree, and it does not work here. Install "
    "it, and allow user namespaces."
)


def install(tree: str, checkout: str, allowed: list[str], is_overlaid: bool) -> None:
    """``allowed`` are the folders in the tree that hold none of the project's own files.

    Under an overlay every path leads to the checkout, so nothing needs watching.
    """
    elsewhere = tuple(it + os.sep for it in allowed)

    def in_tree(path: str) -> bool:
        inner = os.path.realpath(path) + os.sep
        return inner.startswith(tree + os.sep) and not inner.startswith(elsewhere)

    def moved(path: str) -> str:
        is_own = os.path.isabs(path) and in_tree(path)
        return checkout + os.path.realpath(path)[len(tree) :] if is_own else path

    def refuse_the_tree(event: str, arguments: tuple[object, ...]) -> None:
        if event in _STARTS:
            _refuse_a_program(os.fsdecode(arguments[event == "os.spawn"]))  # type: ignore[arg-type]
        if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        path, flags = os.fsdecode(arguments[0]), arguments[2]
        reads = isinstance(flags, int) and not flags & os.O_WRONLY
        if reads and in_tree(path) and os.path.isfile(path):
            _end(f"The base read {path}, which is in the working tree.")

    # An editable install is an entry on the path, or else an import hook of setuptools.
    # Python leaves out an entry that it cannot see, as in the sandbox.
    unseen = [it for it in _path_file_lines() if os.path.isabs(it) and not os.path.exists(it)]
    sys.path[:] = map(moved, [*sys.path, *filter(in_tree, unseen)])
    for name, hook in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(hook, "MAPPING", {})
            mapping.update({package: moved(path) for package, path in mapping.items()})
            for paths in getattr(hook, "NAMESPACES", {}).values():
                paths[:] = map(moved, paths)
    if not is_overlaid:
        sys.addaudithook(refuse_the_tree)
    _run_the_hidden_one(os.path.dirname(__file__))


def _refuse_a_program(program: str) -> None:
    is_ours = "_skillbench_host.drivers.command" in sys.modules  # its command is known to be Python
    name = os.path.basename(program)
    if not (is_ours or name in _READ_NO_RULES or name.startswith(_CISCO_HELPER)):
        _end(f"The base starts {program}. {NEEDS_BUBBLEWRAP} Or compare in two runs.")


def _end(message: str) -> None:
    os.write(2, os.fsencode(f"{message}\n"))
    os._exit(_EXIT_CODE)  # a scanner could catch an exception, and go on without its rules


def _path_file_lines() -> Iterator[str]:
    for folder in (it for it in sys.path if it.endswith("-packages") and os.path.isdir(it)):
        for name in sorted(it for it in os.listdir(folder) if it.endswith(".pth")):
            with open(os.path.join(folder, name), "rb") as file:
                yield from os.fsdecode(file.read()).splitlines()


def _run_the_hidden_one(here: str) -> None:
    """Runs the ``sitecustomize`` that this one stands in front of."""
    rest = [it for it in sys.path if it != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, rest)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
