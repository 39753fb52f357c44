"""--skillbench-update-baseline: which runs may replace a baseline file, checked before any scan."""

from collections.abc import Collection

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Corpus

OPTION = "--skillbench-update-baseline"


def check_nothing_is_lost(base: Run, corpus: Corpus, planned: Collection[str]) -> None:
    """A smaller baseline would pass whatever later happens to the units that it dropped."""
    known = {row.unit.id for row in base.rows}
    remedy = f"name another file, or delete {base.scorecard} first"
    if base.info.corpus.name != corpus.info.name and known.isdisjoint(planned):
        raise SetupError(
            f"{OPTION} would replace a baseline of {base.info.corpus.name} with one of "
            f"{corpus.info.name}. If you mean that, {remedy}."
        )
    if dropped := sum(unit.id in known and unit.id not in planned for unit in corpus.units):
        raise SetupError(
            f"{OPTION} would drop {counted(dropped, 'unit')} from the baseline, because this run "
            f"selects fewer. Select them all, {remedy}."
        )
