"""One scan, from a unit's content to its outcome."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Content
from pytest_skillbench.staging.copy import staged
from pytest_skillbench.staging.tree import LINK, RejectedError, open_tree

LINK_LEFT_OUT = "link_left_out"

_CHANGED = Failed(
    outcome=Outcome.ERROR,
    reason="unit_changed",
    message="Its files changed after the run was planned. Run again.",
)


class StagedScan(NamedTuple):
    scan: Scan
    digest: str | None = None
    """Of the very bytes that the scanner got, if it got any."""
    staged_as: str | None = None


def scan_unit(
    content: Content,
    scan_path: Callable[[Path], Scan],
    workspace: Path,
    *,
    hide: Sequence[str] = (),
    blind: bool = True,
    planned_digest: str | None = None,
) -> StagedScan:
    """``scan_path`` is handed a path and nothing else, so it cannot learn the label."""
    try:
        with open_tree(content, hide, blind) as tree, staged(tree, workspace) as copy:
            if planned_digest not in (None, copy.digest):
                return StagedScan(unscanned(_CHANGED))
            scan = scan_path(copy.path)
    except RejectedError as rejected:
        return StagedScan(unscanned(rejected.result))
    if isinstance(scan.result, Scored) and LINK in tree.left_out.values():
        result = scan.result.model_copy(update={"caveats": (*scan.result.caveats, LINK_LEFT_OUT)})
        scan = scan.model_copy(update={"result": result})
    return StagedScan(scan, copy.digest, tree.name)


def unscanned(failure: Failed) -> Scan:
    """A failure that the scanner had no part in."""
    return Scan(result=failure, effort=Effort(attempts=0))
