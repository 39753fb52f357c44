"""The pytest entry point. Every pytest run loads it, so it imports next to nothing until used."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_skillbench.plugin import corpus_guard as guard
from pytest_skillbench.plugin import hookspecs, options

if TYPE_CHECKING:
    from pytest_skillbench.plugin.fixtures import Skill, SkillScan

_MARKERS = (
    "skill(label, **facets): on each benchmark item; select with -m 'skill(vector=\"PI\")'.",
    "skillbench(corpus, scanner=None, **facets): run this test once for each unit of a corpus, "
    "through the skill and skill_scan fixtures.",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    options.check_argument_files(args)
    guard.check_arguments(early_config, [*options.expanded(args)])


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    return guard.holds_samples(collection_path, config) or None


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if not options.asks_for_a_run(config):
        return
    if os.name != "posix":
        raise pytest.UsageError("--skillbench needs Linux or macOS. On Windows, run it in WSL.")
    from pytest_skillbench.plugin.interpreter import collect_sparingly

    collect_sparingly(config)
    if hasattr(config, "workerinput"):
        from pytest_skillbench.plugin.xdist.worker import XdistWorker

        config.pluginmanager.register(XdistWorker(config), "skillbench-worker")
    else:
        from pytest_skillbench.plugin.controller import Controller

        config.pluginmanager.register(Controller(config), "skillbench-controller")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Only under our marker: a project may well have a fixture of its own called "skill".
    if marker := metafunc.definition.get_closest_marker("skillbench"):
        from pytest_skillbench.plugin import fixtures

        fixtures.parametrize(metafunc, marker)


@pytest.fixture
def skill(request: pytest.FixtureRequest) -> Skill:
    """Each unit of the corpus that the test's skillbench marker names: its id, label and facets."""
    from pytest_skillbench.plugin import fixtures

    return fixtures.skill(request)


@pytest.fixture
def skill_scan(request: pytest.FixtureRequest, skill: Skill) -> SkillScan:
    """What the scanner said of that unit. If it gave no verdict, the test ends in an error."""
    from pytest_skillbench.plugin import fixtures

    return fixtures.skill_scan(request)
