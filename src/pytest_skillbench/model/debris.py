"""The files that macOS and Windows leave in a folder, which nobody meant to put there."""

import re
import struct

HEAD_BYTES = 64 << 10
"""How much of a file ``is_debris`` needs."""

_MAC_FOLDER = "__macosx"
_APPLE_DOUBLE = b"\x00\x05\x16\x07"
# Sections and known settings, to the end of the file. The NUL is what WSL leaves there.
_INI_LINES = rb"(\s*+(\[[\w.-]+\]|%s)[ \t\0]*+(\r?\n|\Z))++[\s\0]*\Z"
# Each kind's name, in lower case, and what its bytes start with.
_KINDS = [
    (re.compile(name, re.DOTALL), re.compile(start))
    for name, start in {
        r"\._.*": _APPLE_DOUBLE,
        r"\.ds_store": rb"\x00\x00\x00\x01Bud1",
        r"thumbs\.db": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        r"desktop\.ini": _INI_LINES
        % rb"(Icon(Resource|File|Index)|FolderType|LocalizedResourceName|Mode|Vid|Logo"
        rb"|ConfirmFileOp)=[\w%@:\\. ,{}()-]*+",
        r".*:zone\.identifier": _INI_LINES % rb"(\w*ZoneId|\w+Url|LastWriter\w+)=[^\s\0`$;|]*+",
    }.items()
]


def has_debris_name(path: str) -> bool:
    """Whether a file or folder is named like debris, or is inside ``__MACOSX``.

    ``path`` is a name, or a relative path with forward slashes. The name is enough when looking
    for units or reports. Whatever a scanner would read needs ``is_debris``.
    """
    parts = path.lower().rstrip("/").split("/")
    return _MAC_FOLDER in parts or any(name.fullmatch(parts[-1]) for name, _ in _KINDS)


def is_debris(path: str, head: bytes) -> bool:
    """Whether a file is what its name claims, since attackers hide code under these names.

    ``head`` is the file's first ``HEAD_BYTES`` bytes.
    """
    name = path.rpartition("/")[2].lower()
    if head.startswith(_APPLE_DOUBLE) and _has_extra_bytes(head):
        return False
    if len(head) >= HEAD_BYTES:  # a settings file is short, and must be seen to its end
        head = head[:HEAD_BYTES] + b"\n..."
    if head.startswith(b"\xff\xfe"):  # Windows writes its settings files in UTF-16
        head = head.decode("utf-16", errors="replace").encode()
    return any(kind.fullmatch(name) and start.match(head) for kind, start in _KINDS)


def _has_extra_bytes(head: bytes) -> bool:
    """Whether an AppleDouble file holds anything beyond the entries that its header lists."""
    table_end = 26 + 12 * int.from_bytes(head[24:26])
    if len(head) < table_end:
        return len(head) > 26
    entries = struct.iter_unpack(">4xII", head[26:table_end])
    return any(head[max((start + size for start, size in entries), default=table_end) :])
