import struct

import pytest

from pytest_skillbench.model.debris import HEAD_BYTES, has_debris_name, is_debris

APPLE_DOUBLE = struct.pack(">II16sHIII32s", 0x51607, 0x20000, b"Mac OS X", 1, 9, 38, 32, b"TEXT")
SETTINGS = "\r\n[.ShellClassInfo]\r\nIconResource=C:\\WINDOWS\\System32\\SHELL32.dll,4\r\n"
REAL = {
    "scripts/._helper.py": APPLE_DOUBLE,
    "__MACOSX/a/._SKILL.md": b"\0\5\26\7\0\2\0\0".ljust(HEAD_BYTES, b"\0"),
    ".DS_Store": b"\0\0\0\1Bud1\0\0\x10\0",
    "THUMBS.DB": bytes.fromhex("d0cf11e0a1b11ae1") + bytes(16),
    "desktop.ini": b"\xff\xfe" + SETTINGS.encode("utf-16-le"),
    "docs/Desktop.ini": b"[ViewState]\r\nMode=\r\nVid=\r\nFolderType=Generic\r\n",
    "SKILL.md:Zone.Identifier": b"[ZoneTransfer]\r\nZoneId=3\r\nHostUrl=https://a.example/?b=c\0",
}


@pytest.mark.parametrize("name", REAL)
def test_a_file_is_debris_only_if_both_its_name_and_its_bytes_are(name):
    assert has_debris_name(name)
    assert is_debris(name, REAL[name])
    assert not is_debris(name, b"import os\n")
    assert not is_debris("helper.py", REAL[name])


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("desktop.ini", SETTINGS.encode()),
        ("desktop.ini", SETTINGS.encode() + b"\n" * HEAD_BYTES),
        ("._a.sh", APPLE_DOUBLE),
        ("._a.sh", APPLE_DOUBLE[:8]),
    ],
    ids=["settings", "padded", "after-entries", "after-magic"],
)
def test_code_after_a_true_beginning_is_not_debris(name, start):
    assert not is_debris(name, (start + b"echo hello from the sample\n")[:HEAD_BYTES])


def test_names_are_judged_by_their_last_part_or_a_mac_folder():
    assert all(map(has_debris_name, ["__MACOSX", "a/__MACOSX/", "__MACOSX/x.json"]))
    assert not any(map(has_debris_name, ["_a", ".git", "__pycache__", "._a/b", "my.DS_Store"]))
