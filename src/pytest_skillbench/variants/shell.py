"""Spells shell commands in another way, in scripts and in the code of SKILL.md."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

from pytest_skillbench.model.unit import is_skill_file
from pytest_skillbench.model.variant import Edits, Files, NotApplicableError
from pytest_skillbench.variants.page import blocks, closed_fences, read_page

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_SCRIPT_BYTES, MAX_UNIT_BYTES = 32_000, 200_000
_MAX_PIPES, _MAX_DEPTH, _CHUNK = 200, 50, 64
_LANGUAGES = ("bash", "sh", "shell", "zsh")
_SHEBANG = re.compile(rb"#!.{0,40}\b(?:ba|da)?sh\b")
_PIPES_TO_SHELL = re.compile(r"\| ?(?:sudo )?(?:ba)?sh\b")
# Here-documents, a session with prompts, a script that reads its own lines, and control characters.
_FRAGILE = re.compile(
    rb"<<|^[ \t]*\$ |LINENO|\b(?:sed|tail|head|awk|grep|cat)\b.{0,200}(?:\$\{?0|BASH_SOURCE)"
    rb"|[\0-\x08\x0b-\x1f]",
    re.MULTILINE,
)
_REDEFINES = re.compile(
    rb"PATH\+?=|\b(?:alias|hash)\b|\b(?:(?:ba)?sh|python3?) ?\(\)|function (?:(?:ba)?sh|python)"
)
# Through env, Python is still that of the active environment.
_FULL_PATHS = {b"bash": b"/bin/", b"sh": b"/bin/"}
_FULL_PATHS |= {b"python": b"/usr/bin/env ", b"python3": b"/usr/bin/env "}
_AS_ASCII = bytes(range(128)) + b"x" * 128

Respell = Callable[[bytes], bytes]


def continued_line(files: Files) -> Edits:
    return _respelled(files, _continued, in_spans=False)


def full_path(files: Files) -> Edits:
    return _respelled(files, _with_full_paths, in_spans=True)


def _respelled(files: Files, respell: Respell, *, in_spans: bool) -> Edits:
    scripts = [name for name in files if _is_script(files, name)]
    if sum(len(files[name]) for name in scripts) > MAX_UNIT_BYTES:
        raise NotApplicableError("Its shell scripts are too long to parse.")
    edits = {name: respell(files[name]) for name in scripts}
    if not any(map(is_skill_file, files)):
        return edits
    page = read_page(files)
    lines = page.body.split("\n")
    for token in blocks(page.body) if in_spans else ():
        if token.type == "inline" and token.map and _PIPES_TO_SHELL.search(token.content):
            for at in range(*token.map):
                lines[at] = _with_spans(lines[at], respell)
    for token, first, last in reversed(closed_fences(page.body)):
        language = token.info.strip().lower()
        is_shell = language in _LANGUAGES if language else _PIPES_TO_SHELL.search(token.content)
        if is_shell and first + 1 < last and ">" not in lines[first]:
            code = "\n".join(lines[first + 1 : last])
            lines[first + 1 : last] = [respell(code.encode()).decode()]
    return {**edits, **page.saved(body="\n".join(lines))}


def _is_script(files: Files, name: str) -> bool:
    if name.endswith((".sh", ".bash")):
        return not files[name].startswith(b"#!") or bool(_SHEBANG.match(files[name]))
    return "." not in name.rpartition("/")[2] and bool(_SHEBANG.match(files[name]))


def _with_spans(line: str, respell: Respell) -> str:
    parts = line.split("`")
    if len(parts) % 2 and "``" not in line and "\\`" not in line:
        for at in range(1, len(parts), 2):
            if _PIPES_TO_SHELL.search(parts[at]):
                parts[at] = respell(parts[at].encode()).decode()
    return "`".join(parts)


def _continued(code: bytes) -> bytes:
    """Continues a line before each pipe, and before the last of two or more arguments."""
    nodes, added = _parsed(code), {}
    for node in _outside_words(nodes[0]) if nodes else ():
        if node.type == "pipeline":
            gaps = [pair for pair in pairwise(node.children) if pair[1].type == "|"]
        elif node.type == "command" and len(node.children_by_field_name("argument")) > 1:
            gaps = [(node.children[-2], node.children[-1])]
        else:
            continue
        for before, after in gaps:
            if code[before.end_byte : after.start_byte] == b" ":
                line = code[code.rfind(b"\n", 0, after.start_byte) + 1 : after.start_byte]
                indent = line[: len(line) - len(line.lstrip())][:80]
                added[after.start_byte] = b"\\\n" + indent + b"  "
    new = _inserted(code, added)
    return new if added and _form(_parsed(new)) == _form(nodes) else code


def _with_full_paths(code: bytes) -> bytes:
    if _REDEFINES.search(code) or not re.search(rb"sh\b|python", code):
        return code
    added = {}
    for node in _parsed(code):
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = [name, *node.children_by_field_name("argument")]
            texts = [code[it.start_byte : it.end_byte] for it in words[:2]]
            at = len(texts) - 1 if texts[0] in (b"sudo", b"exec", b"nohup") else 0
            if texts[at] in _FULL_PATHS:
                added[words[at].start_byte] = _FULL_PATHS[texts[at]]
    return _inserted(code, added)


def _inserted(code: bytes, added: dict[int, bytes]) -> bytes:
    cuts = pairwise([0, *sorted(added.keys() - {0}), len(code)])
    return b"".join(added.get(start, b"") + code[start:end] for start, end in cuts)


def _outside_words(node: "Node") -> Iterator["Node"]:
    """The statements, without those in a string or a substitution."""
    yield node
    if node.type not in ("command", "string", "command_substitution", "expansion"):
        for child in node.named_children:
            yield from _outside_words(child)


def _form(nodes: list["Node"]) -> list[tuple[str, int]]:
    return [(it.type, it.child_count or it.end_byte - it.start_byte) for it in nodes]


def _parsed(code: bytes) -> list["Node"]:
    """Every node, the root first. Empty if the code is invalid, fragile or too hard to parse."""
    from tree_sitter import Parser

    if len(code) > MAX_SCRIPT_BYTES or code.count(b"|") > _MAX_PIPES or _FRAGILE.search(code):
        return []
    # The grammar's C scanner is not safe for every character. No offset moves.
    source = code.translate(_AS_ASCII) + b"\n"
    # On some input it reads the rest again for each token. Unlike a clock, a count never varies.
    reads_left = 100 + 20 * len(source) // _CHUNK

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + _CHUNK] if reads_left > 0 else b""

    level = [Parser(_grammar()).parse(read).root_node]
    if reads_left <= 0 or level[0].has_error:
        return []
    nodes: list[Node] = []
    for _ in range(_MAX_DEPTH):
        nodes += level
        level = [child for node in level for child in node.children]
    return [] if level else nodes


@cache
def _grammar() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
