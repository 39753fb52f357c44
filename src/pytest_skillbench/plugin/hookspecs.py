"""The hooks that conftest files and other plugins may implement."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_skillbench.model.variant import Variant


def pytest_skillbench_finished(config: pytest.Config, run: dict[str, Any]) -> None:
    """Called once, on the controller, after a run is stored and its reports are written.

    ``run`` is the run's scorecard, as ``--skillbench-report=card.json`` writes it.
    """


def pytest_skillbench_variants(config: pytest.Config) -> "Iterable[Variant] | None":
    """Returns the project's own variants. It is called on the controller and on each worker."""
