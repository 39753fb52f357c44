"""Lets the runs of one command use each other's scans, which their plans could not foresee."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.scan import Scan
from pytest_skillbench.scanners.fingerprint import digest_of
from pytest_skillbench.scanners.scanner import Scanner


class KeptScan(Record):
    """A scored scan that is stored or journalled already."""

    scan_id: str
    scan: Scan


class _Offer(KeptScan):
    run: int
    unit: str
    """A digest of the unit's id, which may tell its label."""


@dataclass(frozen=True)
class Turn:
    """One worker's sole use of the scans of one input."""

    file: BinaryIO
    run: int
    unit: str

    def find(self) -> KeptScan | None:
        """Another run's scan: that of the same unit, or else that of a copy."""
        self.file.seek(0)
        offers = []
        for line in self.file:
            with suppress(ValidationError):  # its writer was killed, or had no room
                offers.append(_Offer.model_validate_json(line))
        others = (it for it in offers if it.run != self.run)
        return max(others, key=lambda it: it.unit == self.unit, default=None)

    def offer(self, scan_id: str, scan: Scan) -> None:
        offer = _Offer(scan_id=scan_id, scan=scan, run=self.run, unit=self.unit)
        with suppress(OSError):  # the scan itself is safe in its journal
            os.write(self.file.fileno(), offer.model_dump_json().encode() + b"\n")


@dataclass(frozen=True)
class SharedScans:
    """A folder in which the workers on one machine leave the scans that another run may need."""

    folder: Path
    fingerprints: frozenset[str]
    """Of the scanners whose scans are shared."""

    @contextmanager
    def turn(self, key: Sequence[object], run: int, unit_id: str) -> Iterator[Turn]:
        """Waits while another worker is making the scan that ``key`` stands for."""
        with (self.folder / digest_of(key)).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield Turn(file, run, digest_of(unit_id))


def worth_sharing(scanners: Sequence[Scanner], *, fresh: bool) -> frozenset[str]:
    """The fingerprints whose scans these runs share, given the scanner of each run.

    They share what separate commands would reuse. A member's scans are shared even if they are
    fresh or not reusable, since a combination is meant to rest on the very same ones.
    """
    users = defaultdict(list)
    for scanner in scanners:
        for fingerprint in {leaf.info.fingerprint for leaf in scanner.leaves}:
            users[fingerprint].append(
                bool(scanner.members) or (scanner.info.reusable and not fresh)
            )
    return frozenset(key for key, shares in users.items() if len(shares) > 1 and any(shares))
