"""pytest's own output does not name held-out units, and its options still select them."""

import pytest

from pytest_skillbench.model.run import opaque_id
from support.cli import skillbench

RUN = ("--skillbench=labels.csv", "--skillbench-scanner=scripted")
UNITS = {
    "plain-m0": "malicious,dev,PI",
    "plain-b0": "benign,dev,",
    "secret-miss": "malicious,holdout,PI",
    "secret-crash": "malicious,holdout,CI",
    "secret-benign": "benign,holdout,",
}
HOOK = """\
import json, pathlib

def pytest_skillbench_finished(run):
    pathlib.Path("hook.json").write_text(json.dumps(run))
"""


@pytest.fixture
def held(project):
    orders = {"plain-m0": "malicious", "secret-crash": "crash"}
    project.skills({name: orders.get(name, "benign") for name in UNITS})
    rows = (f"{name},corpus/{name},{cells}" for name, cells in UNITS.items())
    project.write("labels.csv", "\n".join(["id,path,label,part,vector", *rows]))
    return project


def test_nothing_that_a_session_prints_or_writes_names_them(held, workers):
    held.write("conftest.py", HOOK)
    files = ("--junitxml=junit.xml", "-ojunit_logging=all", "--skillbench-report=card.json")
    loud = (
        "-vv",
        "--setup-show",
        "-rA",
        "--durations=0",
        "--skillbench-strict",
        "--skillbench-sample-text",
    )
    texts = [held.pytest(*RUN, workers, *files, *loud).out]
    texts += [(held.path / name).read_text() for name in ("junit.xml", "card.json", "hook.json")]
    texts.append(held.pytest(*RUN, "--collect-only").out)
    assert ["secret" in text for text in texts] == [False] * 5
    assert all(opaque_id("secret-miss") in text for text in texts)
    assert len(held.junit()) == len(UNITS)

    show = ("show", opaque_id("secret-miss"), f"--db={held.store.path}")
    assert "add --holdout" in skillbench(*show).err
    assert skillbench(*show, "--holdout").out.startswith("secret-miss")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_named"),
    [
        (("-k", "not (holdout and CI)"), False),
        (("-k", "miss"), False),
        (("-k", "holdout and PI"), True),
        (("-m", "skill(part='holdout')"), True),
    ],
)
def test_only_selecting_the_holdout_by_name_asks_for_its_names(held, options, is_named):
    out = held.pytest(*RUN, *options, "-v").out
    assert held.outcomes()["secret-miss"] == "scored"
    assert ("secret-miss" in out) is is_named


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("-k", "held or out or miss"), ["secret-miss"]),
        (("-k", opaque_id("secret-miss")), ["secret-miss"]),
        (("skillbench::test_scan[secret-miss]",), ["secret-miss"]),
        ((f"skillbench::test_scan[{opaque_id('secret-miss')}]",), ["secret-miss"]),
        (("--deselect=skillbench::test_scan[secret", "-k", "malicious"), ["plain-m0"]),
        (("--skillbench-targets=targets.txt",), ["secret-miss"]),
    ],
)
def test_either_id_selects_a_unit_and_no_part_of_an_opaque_one_does(held, options, expected):
    held.write("targets.txt", opaque_id("secret-miss"))
    lines = held.pytest(*RUN, "--collect-only", "-q", *options).out.splitlines()
    shown = [opaque_id(name) if "secret" in name else name for name in expected]
    assert [it for it in lines if "::" in it] == [f"skillbench::test_scan[{it}]" for it in shown]
