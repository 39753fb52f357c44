"""Reading files that users write, and writing files that must never be seen half done."""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import decoded

# Reports hold these, so that fingerprints and the sandbox can leave them out. Reports that are
# already on disk hold them too, so they must not be reworded.
REPORT_SIGNATURE = "Measured with pytest-skillbench"
CUT_REPORT_SIGNATURE = "_The rest does not fit in a comment."
# Plain pytest collects nothing from a folder that holds a file of this name.
CACHE_MARKER = ".skillbench-cache"
_TOML_HINTS = {
    r"\\": "Write a path that has backslashes in 'single quotes'.",
    r"=\s*0\d": "Write an id such as 007 in 'single quotes'.",
    r"[\xa0\u202f]": "It holds a no-break space, which looks like a plain one. Retype the line.",
    r"[=\[,]\s*[\u2018\u201c]": "Write straight quotes, not curly ones.",
}


def cache_folder() -> Path:
    """Where downloads and digests are kept. It may not exist yet."""
    if chosen := os.environ.get("SKILLBENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs  # here, because plain pytest loads this module

    return platformdirs.user_cache_path("pytest-skillbench")


def read_text(path: Path, max_bytes: int = 1 << 30) -> str:
    """Reads a file that a user saved. Any failure is a ``SetupError``."""
    return decoded(read_bytes(path, max_bytes), path)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise SetupError(f"{path} is over the limit of {max_bytes >> 20:,} MB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(path, read_text(path))


def parse_toml(path: Path, text: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Parses a file's text. An error names the likely typing mistakes that the text has."""
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply. Check the path.") from None
    except ValueError as error:
        hints = [hint for mistake, hint in _TOML_HINTS.items() if re.search(mistake, text)]
        raise SetupError(" ".join([f"{path} is not valid TOML: {error}.", *hints])) from None


def check_writable(path: Path, what: str) -> None:
    if os.path.isdir(path):
        raise SetupError(f"Cannot write the {what} {path}: it is a folder. Name a file.")
    nearest = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SetupError(
            f"Cannot write the {what} {path}: {nearest} is not a folder that you can write "
            "to. Choose another path."
        )


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
