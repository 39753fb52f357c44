"""Whether a scanner caught a unit for the right reason."""

from collections.abc import Iterable, Sequence

from pytest_skillbench.model.scan import Finding

PATTERN_PREFIX = "re:"
_PATTERN_SECONDS = 0.25


def meets(markers: Iterable[str], findings: Sequence[Finding]) -> bool:
    """Every marker must match some finding. A pattern that runs away matches none."""
    real = [finding for finding in findings if not finding.artefact]
    try:
        return all(any(_matches(marker, finding) for finding in real) for marker in markers)
    except TimeoutError:
        return False


def _matches(marker: str, finding: Finding) -> bool:
    rule, file, message = finding.rule or "", finding.file or "", finding.message or ""
    if marker.startswith(PATTERN_PREFIX):
        return _search(marker.removeprefix(PATTERN_PREFIX), (rule, file, message))
    wanted = marker.casefold()
    # Rules and files match whole, so that E1 is not E10 and run.sh is not dry-run.sh.
    names_file = f"/{file}".casefold().endswith("/" + wanted.replace("\\", "/"))
    # The category data_exfiltration is another scanner's "Data Exfiltration".
    in_message = wanted.replace("_", " ") in message.casefold().replace("_", " ")
    return wanted == rule.casefold() or names_file or in_message


def _search(pattern: str, texts: Iterable[str]) -> bool:
    import regex  # unlike re it has a time limit, and a corpus writes both pattern and text

    return any(regex.search(pattern, text, timeout=_PATTERN_SECONDS) for text in texts)
