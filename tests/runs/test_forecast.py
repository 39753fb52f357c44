import pytest

from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Effort, Scan
from pytest_skillbench.model.unit import Inline, Label, Unit
from pytest_skillbench.runs.forecast import Progress
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.runs.scanning import Task
from support.runs import make_info, result_of


@pytest.mark.parametrize("seconds_for", [lambda size: size / 100, lambda size: 30])
def test_the_time_left_allows_for_the_largest_units_going_first(seconds_for):
    sizes = [1_000_000 // rank for rank in range(1, 101)]
    units = [PlannedUnit(str(size), Label.MALICIOUS, {}, size=size) for size in sizes]
    tasks = [Task(Unit(unit.id, unit.label, Inline({}), {}, "table")) for unit in units]
    now = 500  # the scanner took this long to start
    progress = Progress(Plan(make_info(), units, tasks, {}, None, 0), lambda: now)
    for size, word in zip(sizes, ["malicious"] * 6 + ["benign"] * 3 + ["timeout"], strict=False):
        now += seconds_for(size)
        effort = Effort(seconds=seconds_for(size))
        progress.add((str(size), 1), Scan(result=result_of(word), effort=effort))
    so_far = progress.so_far()
    assert (so_far.done, so_far.unscored, so_far.caught, so_far.positives) == (10, 1, 6, 9)
    assert so_far.seconds_left == pytest.approx(sum(map(seconds_for, sizes[10:])))
