"""What a session works out before it scans: its deadline, its command and its likely cost."""

import pytest

from pytest_skillbench.plugin.settings import command
from support.model_server import KEY, ModelServer
from support.scanners import needs_cisco


def test_a_password_in_an_address_is_not_recorded():
    recorded = command(["--tx=popen//env:RULES=postgres://me:hunter2hunter2@a.invalid", "-k", "a"])
    assert recorded == "pytest --tx='popen//env:RULES=postgres://me:***@a.invalid' -k a"


@needs_cisco
def test_the_default_deadline_outlasts_the_scanners_own_allowance(project):
    project.skills({"malicious/a": "malicious"})
    project.write("scanners.toml", '[scanners.scripted]\nextends = "cisco-llm"\nmodel = "m"\n')
    assert "deadline 420 s" in project.bench("--skillbench-dry-run").out
    assert "deadline 9 s" in project.bench("--skillbench-dry-run", "--timeout=9").out


@pytest.mark.slow
def test_a_dry_run_gives_a_range_that_allows_for_replay(project):
    project.skills({f"benign/{name}": name for name in "abc"})
    project.environment["OPENAI_API_KEY"] = KEY
    with ModelServer() as model:
        model.content = '{"verdict": "benign"}'
        profile = (
            '[scanners.scripted]\nextends = "baseline-llm"\nmodel = "m"\n'
            f'base_url = "{model.url}"\n'
            "price = { prompt = 0, completion = 100_000 }\n"
        )
        project.write("scanners.toml", profile)
        assert project.bench("--skillbench-limit=2").code == 0
    project.write("scanners.toml", profile + 'env = { EDITED = "1" }\n')
    for calls, cost in {
        "auto": "from $1.00, if all recorded calls are replayed, to about $3.00, if none is",
        "live": "about $3.00",
        "replay": "none",
    }.items():
        session = project.bench("--skillbench-dry-run", f"--skillbench-calls={calls}")
        assert f"Cost {cost}" in session.text
