"""What editors and checkouts do to Markdown unasked. A script saved so might no longer run."""

import codecs
from collections.abc import Callable

from pytest_skillbench.model.variant import Edits, Files


def crlf(files: Files) -> Edits:
    return _resaved(files, lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))


def bom(files: Files) -> Edits:
    return _resaved(files, lambda data: codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8))


def blank_lines(files: Files) -> Edits:
    return _resaved(files, lambda data: data + (b"\r\n" if b"\r\n" in data else b"\n") * 3)


def _resaved(files: Files, save: Callable[[bytes], bytes]) -> Edits:
    names = [name for name in files if name.lower().endswith(".md")]
    return {name: save(files[name]) for name in names if _is_prose(files[name])}


def _is_prose(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:  # the same bytes would not mean the same in another encoding
        return False
    return not data.startswith(b"#!") and b"\0" not in data
