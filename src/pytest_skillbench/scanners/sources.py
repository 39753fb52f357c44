"""Hashes what a scanner's verdicts depend on, the same way on every machine."""

import glob
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_skillbench.model.errors import SetupError

# These change when a scanner or a benchmark runs, and decide no verdict.
_NOISE = frozenset(
    {"__pycache__", ".git", ".skillbench", ".DS_Store"}
    | {".pytest_cache", ".mypy_cache", ".ruff_cache"}
)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            # An installer writes this machine's interpreter into a script's first line.
            first = file.readline(4096)
            start = b"" if first.startswith(b"#!") else first
            return hashlib.file_digest(file, lambda: hashlib.sha256(start)).hexdigest()
    except OSError as error:
        raise SetupError(
            f"Cannot read {path}: {error.strerror}. The scanner depends on it; check the path."
        ) from None


def files_under(path: Path) -> Iterator[Path]:
    """Follows links, since rules are often linked in, and visits each folder once."""
    if not path.is_dir():
        yield path
        return
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(set(folders) - _NOISE)
        yield from filter(Path.is_file, (Path(folder, name) for name in set(names) - _NOISE))


def hash_trees(paths: Iterable[Path], suffix: str = "") -> str:
    """Of the files' contents, and their names inside each tree."""
    return digest_of(
        [
            {
                file.relative_to(path).as_posix(): hash_file(file)
                for file in files_under(path)
                if file.name.endswith(suffix)
            }
            for path in paths
        ]
    )


def hash_watched(patterns: Iterable[str], rootdir: Path) -> str:
    hashes = []
    for pattern in patterns:
        parts = Path(os.path.expanduser(pattern)).parts
        fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        base, rest = rootdir.joinpath(*parts[:fixed]), "/".join(parts[fixed:])
        if rest in ("", "**", "**/*"):
            matches = [base] if base.exists() else []
        else:
            found = glob.glob(rest, root_dir=base, recursive=True, include_hidden=True)
            matches = [base / name for name in found if _NOISE.isdisjoint(Path(name).parts)]
        files = {file for match in matches for file in files_under(match) if file.is_file()}
        if not files:
            raise SetupError(
                f"watch: {pattern!r} matches no file in {rootdir}. Correct it or remove it."
            )
        hashes.append({file.relative_to(base).as_posix(): hash_file(file) for file in files})
    return digest_of(hashes)
