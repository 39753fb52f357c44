"""The remedy that ends a scan's message when only its exit code stood in a verdict's way."""

import re
from collections.abc import Iterable

_REMEDY = re.compile(r"set exit_codes = \[([\d, ]{1,200})\]\.\Z")


def exit_code_remedy(codes: Iterable[int]) -> str:
    return (
        "Its report is readable, so if that code only means a finding, set exit_codes = "
        f"{sorted(set(codes))}."
    )


def mending_exit_codes(message: str) -> set[int]:
    """Empty if the message has no such remedy."""
    remedy = _REMEDY.search(message)
    return set(map(int, re.findall(r"\d+", remedy[1]))) if remedy else set()
