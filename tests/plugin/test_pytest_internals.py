"""What we use of pytest beyond its documented API. A change there fails here first, by name."""

import pytest

from pytest_skillbench.plugin import conclusion, scan_test
from pytest_skillbench.plugin.console import Console


def test_the_early_arguments_hold_the_paths_and_our_options(pytester):
    known = pytester.parseconfig("some_path", "--skillbench-name=n").known_args_namespace
    assert (known.file_or_dir, known.skillbench_name) == (["some_path"], "n")


def test_the_plugins_that_must_not_see_our_own_reports_keep_their_names(pytester):
    config = pytester.parseconfigure("--stepwise")
    pytest.Session.from_config(config)
    # The progress bar exists only in a terminal.
    names = [it for it in conclusion._UNINFORMED if "progress" not in it]
    assert {name for name in names if not config.pluginmanager.has_plugin(name)} == set()


def test_a_module_node_takes_a_module_that_is_imported_already(pytester):
    module = pytester.getmodulecol("raise ImportError")
    module.obj = scan_test
    assert [item.name for item in module.collect()] == ["test_scan"]


def test_a_notice_gets_past_capturing_on_a_line_of_its_own(pytester):
    pytester.makepyfile(
        f"from {Console.__module__} import Console\n"
        "def test_first(): pass\n"
        "def test_second(pytestconfig): Console(pytestconfig).notify('paused')\n"
    )
    assert "skillbench: paused" in pytester.runpytest_subprocess().outlines


def test_the_last_line_counts_the_reports_in_stats(pytester):
    pytester.makeconftest(
        "from pytest_skillbench.plugin.outcomes import ItemEnding\n"
        "def pytest_terminal_summary(terminalreporter):\n"
        "    terminalreporter.stats['failed'] = [ItemEnding(None, 'failed', 'no').report('a::b')]\n"
    )
    pytester.runpytest().assert_outcomes(failed=1)
