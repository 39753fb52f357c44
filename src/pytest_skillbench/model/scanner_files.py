"""A short list of a scanner's files, from which a later run can say which of them changed.

Each file has a checksum of its name and content. A folder, written with a slash at its end, has
the sum of its files', so a list can be shortened and still be compared with a longer one.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import first_few, printable

MAX_ENTRIES = 500


def file_list(digests: Mapping[str, str]) -> dict[str, str]:
    """Makes the list, from the digest of each file's content by its name."""
    sums = {
        name: f"{zlib.crc32(ascii((name, digest)).encode()):08x}"
        for name, digest in digests.items()
    }
    return shorter_list(sums, MAX_ENTRIES)


def shorter_list(files: Mapping[str, str], most: int) -> dict[str, str]:
    """Puts folders in place of their files, the fullest first, until ``most`` entries remain."""
    files = dict(sorted(files.items()))
    while len(files) > most:
        fullest = Counter(_parent(name) for name in files if _parent(name)).most_common()
        folded, spare = set(), len(files) - most
        for folder, count in fullest:
            if spare > 0:
                folded.add(folder)
                spare -= count - 1
        files = _summed(files, _outermost(folded or {"./"}))
    return files


def changed_files(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The files that were edited, added or removed. Empty if either list is unknown."""
    if not (before and after):
        return []
    entry = _outermost({name for name in (*before, *after) if name.endswith("/")})
    differing = _summed(before, entry).items() ^ _summed(after, entry).items()
    return sorted({name for name, _ in differing})


def what_changed(before: ScannerInfo, after: ScannerInfo) -> str | None:
    """Why two fingerprints differ, as in "files rules/a.yar; settings model"."""
    if before.fingerprint == after.fingerprint:
        return None
    if before.adapter_version != after.adapter_version:
        return "this version of pytest-skillbench calls or reads it in a new way"
    keys = sorted({key for key, _ in before.settings.items() ^ after.settings.items()})
    lists = {"files": changed_files(before.files, after.files), "settings": keys}
    parts = [f"{kind} {first_few(names, 5)}" for kind, names in lists.items() if names]
    if before.version != after.version:
        parts.insert(0, f"version {before.version} to {after.version}")
    return printable("; ".join(parts)) or "its fingerprint differs"


def _parent(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def _outermost(folders: set[str]) -> Callable[[str], str]:
    def entry(name: str) -> str:
        if "./" in folders:
            return "./"
        starts = (name[: end + 1] for end, character in enumerate(name) if character == "/")
        return next((start for start in starts if start in folders), name)

    return entry


def _summed(files: Mapping[str, str], entry: Callable[[str], str]) -> dict[str, str]:
    sums: Counter[str] = Counter()
    for name, checksum in files.items():
        sums[entry(name)] += int(checksum, 16)
    return {name: f"{total % 2**32:08x}" for name, total in sums.items()}
