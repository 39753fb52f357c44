"""The one test of a benchmark. It is parametrized with a case for each unit and repeat."""

import pytest

from pytest_skillbench.plugin.items import ITEM_RUNNER, ScanCase


def test_scan(case: ScanCase, request: pytest.FixtureRequest) -> None:
    request.config.stash[ITEM_RUNNER].run(request.node, case).raise_unless_passed()
