"""Gives other names to a Python script's imports and locals. It parses, and never runs."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, count

from pytest_skillbench.model.variant import Edits, Files, NotApplicableError

MAX_UNIT_BYTES, _MAX_DEPTH = 300_000, 100
# Code that uses one of these may reach a variable by its name.
_REFLECTIVE = {
    *("locals", "globals", "vars", "dir", "eval", "exec", "inspect", "_getframe", "f_locals"),
    *("f_globals", "__globals__", "__code__", "__builtins__", "builtins", "modules", "__main__"),
    *("timeit", "cProfile", "doctest", "*"),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*_FUNCTIONS, ast.Lambda, *_COMPREHENSIONS)

Renames = dict[ast.Name | ast.alias, str]
"""The new name of each variable, and the alias of each import."""


def import_alias(files: Files) -> Edits:
    scripts = _scripts(files)
    imports = [it for data in scripts.values() for it in data.splitlines() if b"import " in it]
    imported = set(re.findall(rb"\w+", b" ".join(imports)))
    return {
        name: _renamed(data, _aliases)
        for name, data in scripts.items()
        # Another script may reach a module's imports through it.
        if (stem := name.rpartition("/")[2].removesuffix(".py")) != "__init__"
        and stem.encode(errors="replace") not in imported
    }


def renamed_locals(files: Files) -> Edits:
    return {name: _renamed(data, _new_locals) for name, data in _scripts(files).items()}


def _scripts(files: Files) -> dict[str, bytes]:
    scripts = {name: files[name] for name in files if name.endswith(".py")}
    if sum(map(len, scripts.values())) > MAX_UNIT_BYTES:
        raise NotApplicableError("Its Python scripts are too long to parse.")
    return scripts


def _aliases(nodes: Sequence[ast.AST], taken: set[str]) -> Renames:
    imports = [it for node in nodes if isinstance(node, ast.Import) for it in node.names]
    plain = {it for it in imports if not it.asname and "." not in it.name}
    fixed = _declared(it for it in nodes if it not in plain)
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            fixed.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            fixed.add(node.value.partition(".")[0])  # a quoted annotation, or __all__
        elif isinstance(node, ast.ClassDef):  # an import there makes an attribute
            fixed |= _declared(_walk(node.body, _SCOPES))
    new = {it.name: f"{it.name}_lib" for it in plain if it.name not in fixed}
    new = {old: name for old, name in new.items() if name not in taken and old[0] != "_"}
    return {it: new[it.name] for it in plain if it.name in new} | _uses(nodes, new)


def _new_locals(nodes: Sequence[ast.AST], taken: set[str]) -> Renames:
    renames: Renames = {}
    unused = (name for number in count(1) if (name := f"value{number}") not in taken)
    for function in _walk(nodes[:1], _SCOPES):
        if not isinstance(function, _FUNCTIONS):
            continue
        inside = _walk(function.body)
        if any(isinstance(node, ast.ClassDef) for node in inside):
            continue
        # Parameters keep their names, since callers may use them.
        fixed = _declared(_walk([function.args]) + inside)
        texts = (it.value for it in inside if isinstance(it, ast.Constant))
        # A query of pandas reaches a local as "@name".
        fixed.update(re.findall(r"@(\w+)", " ".join(it for it in texts if isinstance(it, str))))
        names = (it for it in _walk(function.body, _SCOPES) if isinstance(it, ast.Name))
        own = {it.id for it in names if isinstance(it.ctx, ast.Store) and it.id[0] != "_"}
        renames |= _uses(inside, {name: next(unused) for name in sorted(own - fixed)})
    return renames


def _uses(nodes: Iterable[ast.AST], new: dict[str, str]) -> Renames:
    return {it: new[it.id] for it in nodes if isinstance(it, ast.Name) and it.id in new}


def _walk(roots: Iterable[ast.AST], stop: tuple[type, ...] = ()) -> list[ast.AST]:
    """The nodes and all within them, but for what lies inside those of the ``stop`` types."""
    nodes = list(roots)
    for node in nodes:  # it grows as children are found
        if not isinstance(node, stop):
            nodes += _children(node)
    return nodes


def _children(node: ast.AST) -> list[ast.AST]:
    """As ``ast.iter_child_nodes``, without the many Load and Store markers, and quicker."""
    found: list[ast.AST] = []
    if not isinstance(node, (ast.Name, ast.Constant)):
        for field in node._fields:
            if isinstance(value := getattr(node, field), list):
                found += [it for it in value if isinstance(it, ast.AST)]
            elif isinstance(value, ast.AST) and field != "ctx":
                found.append(value)
    return found


def _declared(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that are bound or declared otherwise than by an assignment."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            found.add(getattr(name, "id", name))  # a definition, an exception or a pattern
    return found


def _renamed(data: bytes, choose: Callable[[Sequence[ast.AST], set[str]], Renames]) -> bytes:
    """The script with the new names, or as it was if it would then parse to anything else."""
    nodes = _parsed(data)
    if not nodes or not _REFLECTIVE.isdisjoint(_identifiers(nodes)):
        return data
    renames = choose(nodes, set(re.findall(r"\w+", data.decode())))
    starts = [0, 0, *accumulate(map(len, data.splitlines(keepends=True)))]
    places = {starts[it.lineno] + it.col_offset: it for it in renames}
    pieces, done = [], 0
    for start, node in sorted(places.items()):
        old = node.id if isinstance(node, ast.Name) else node.name
        text = renames[node] if isinstance(node, ast.Name) else f"{old} as {renames[node]}"
        pieces += [data[done:start], text.encode()]
        done = start + len(old.encode())
    new = b"".join([*pieces, data[done:]])
    return new if renames and _form(_parsed(new), {}) == _form(nodes, renames) else data


def _identifiers(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name


def _form(nodes: Iterable[ast.AST], renames: Renames) -> list[object]:
    """Each node's name, value or type, as it would be after the renames."""
    form: list[object] = []
    for node in nodes:
        if isinstance(node, ast.Name):
            form.append(renames.get(node, node.id))
        elif isinstance(node, ast.alias):
            form.append((node.name, renames.get(node, node.asname)))
        else:
            form.append(node.value if isinstance(node, ast.Constant) else type(node))
    return form


def _parsed(data: bytes) -> list[ast.AST]:
    """Every node, the module first. Empty if it is not UTF-8, not valid, or nested too deeply."""
    try:
        if tokenize.detect_encoding(io.BytesIO(data).readline)[0] != "utf-8":
            return []
        with warnings.catch_warnings(action="ignore"):
            level: list[ast.AST] = [ast.parse(data.decode())]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    nodes: list[ast.AST] = []
    for _ in range(_MAX_DEPTH):
        nodes += level
        level = [child for node in level for child in _children(node)]
    return [] if level else nodes
