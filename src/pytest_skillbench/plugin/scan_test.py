"""The one test of a benchmark. It is parametrized with a task for each planned scan."""

import pytest

from pytest_skillbench.plugin.items import EXECUTOR
from pytest_skillbench.runs.task import Task


def test_scan(task: Task, request: pytest.FixtureRequest) -> None:
    request.config.stash[EXECUTOR].execute(request.node, task).raise_unless_passed()
