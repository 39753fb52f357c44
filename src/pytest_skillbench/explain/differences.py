"""Finds the few places that best show how a variant's files differ from its original's."""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

from pytest_skillbench.model.text import shortened
from pytest_skillbench.staging.tree import Member, Tree
from pytest_skillbench.store.unit_details import FileChange

SHOWN = 4
"""So few that they explain a flip, and are no copy of the variant."""

_LINES_SHOWN, _LINE_WIDTH = 3, 200
# Matching takes quadratic time, or worse.
_LINES_MATCHED = 1000
_MAX_READ = 4 << 20


def differences(
    original: Tree, variant: Tree, wanted: Collection[tuple[str, int | None]]
) -> tuple[tuple[FileChange, ...], int]:
    """The first changes, and how many there are. Those at the ``wanted`` files and lines lead."""
    old, new = ({member.name: member for member in it.members} for it in (original, variant))
    changes = [
        change
        for name in sorted(old | new, key=lambda name: (name not in old, name))
        if old.get(name) is not new.get(name)
        for change in _changes(name, _lines(old.get(name)), _lines(new.get(name)))
    ]

    def is_wanted(change: FileChange) -> bool:
        lines = range(change.line, change.line + change.removed)
        return any(file == change.file and line in lines for file, line in wanted)

    changes.sort(key=lambda change: not is_wanted(change))
    return tuple(changes[:SHOWN]), len(changes)


def _lines(member: Member | None) -> list[bytes]:
    return member.head(_MAX_READ).splitlines(keepends=True) if member else []


def _changes(file: str, old: list[bytes], new: list[bytes]) -> Iterator[FileChange]:
    if max(len(old), len(new)) <= _LINES_MATCHED:
        edits = [it[1:] for it in SequenceMatcher(None, old, new).get_opcodes() if it[0] != "equal"]
    else:
        start = _shared_start(old, new)
        end = _shared_start(old[start:][::-1], new[start:][::-1])
        edits = [(start, len(old) - end, start, len(new) - end)]
    for start, end, new_start, new_end in edits:
        before, after = old[start:end], new[new_start:new_end]
        if len(before) == len(after) <= _LINES_MATCHED:
            for line, (was, now) in enumerate(zip(before, after, strict=True), start):
                yield _change(file, line, [was], [now])
        else:
            yield _change(file, start, before, after)


def _shared_start(old: list[bytes], new: list[bytes]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _change(file: str, start: int, before: list[bytes], after: list[bytes]) -> FileChange:
    def quoted(lines: list[bytes]) -> tuple[str, ...]:
        texts = (it[: 4 * _LINE_WIDTH].decode(errors="replace") for it in lines[:_LINES_SHOWN])
        return tuple(shortened(text.removesuffix("\n"), _LINE_WIDTH) for text in texts)

    return FileChange(
        file=file,
        line=start + 1,
        removed=len(before),
        added=len(after),
        before=quoted(before),
        after=quoted(after),
    )
