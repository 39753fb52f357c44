import os
import pickle
import sys
import venv

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.registry import ScannerMissingError, list_scanners, load_scanner
from support.model_server import KEY
from support.scanners import write_files


def load(rig, toml, name="mine"):
    (rig.root / "scanners.toml").write_text(toml)
    return load_scanner(name, rig.root)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("", "Unknown scanner 'mine'"),
        ("[scanners.mien]\nextends = 'baseline'", "Did you mean 'mien'"),
        ("[scanner.mine]", r"unknown key 'scanner'.*\[scanners.NAME\]"),
        ("[[scanners]]\nname = 'mine'", "its own table"),
        ("[scanners]\nmine = 'x'", "its own table"),
        ("[scanners.mine", "not valid TOML"),
        ("[scanners.mine]", "needs command, callable, extends, all or any"),
        ("[scanners.mine]\ncomand = []", "Did you mean 'command'"),
        ("[scanners.mine]\nextends = 'cicso'", "Did you mean 'cisco'"),
        ("[scanners.mine]\nextends = ['cisco']", "extends unknown scanner"),
        ("[scanners.mine]\nextends = 'b'\n[scanners.b]\nextends = 'mine'", "mine -> b -> mine"),
        ("[scanners.mine]\nextends = 'cisco'\nlenent = true", "Did you mean 'lenient'"),
        ("[scanners.mine]\nextends = 'cisco'\nmodel = 'm'", 'extends = "cisco-llm"'),
        ("[scanners.mine]\nextends = 'cisco'\npolicy = 'no.yaml'", "Cannot read .*no.yaml"),
        ("[scanners.mine]\nextends = 'baseline'\nreuse_days = -1", "reuse_days"),
        ("[scanners.mine]\nextends = 'baseline'\nenv = {MY_KEY = 'x'}", "MY_KEY is a secret"),
        ("[scanners.mine]\nextends = 'baseline'\nwatch = ['scr/**']", "matches no file"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(rig, toml, message):
    with pytest.raises(SetupError, match=message):
        load(rig, toml)


def test_a_table_overrides_a_built_in_scanner_and_others_extend_it(rig):
    toml = """
        [scanners.baseline]
        reuse_days = 3
        env = { A = 1, B = 2 }
        [scanners.mine]
        extends = "baseline"
        env = { B = true }
    """
    info = load(rig, toml).info
    assert (info.name, info.adapter, info.reuse_days) == ("mine", "baseline", 3)
    assert info.settings == {"$A": "sha256:6b86b273ff34", "$B": "sha256:b5bea41b6c62"}  # 1, true


def test_a_missing_scanner_says_how_to_get_it_and_what_is_ready(rig):
    venv.create(rig.root / "empty", symlinks=True)
    with pytest.raises(ScannerMissingError) as caught:
        load(rig, "[scanners.skillspector]\npython = 'empty/bin/python'", "skillspector")
    for part in ("not publish it on PyPI", "3.12", "github.com/NVIDIA/SkillSpector", "baseline"):
        assert part in str(caught.value)


@pytest.mark.parametrize("first_line", ["#!{python} -E", "#!/bin/sh"])
def test_a_scanner_is_found_behind_its_program_on_path(rig, monkeypatch, first_line):
    tool = rig.root / "tool"
    venv.create(tool, symlinks=True)
    python = tool / "bin/python"
    site = {
        "skill_scan/__init__.py": "raise SystemExit",
        "aig_skill_scan-9.9.dist-info/METADATA": "Name: aig-skill-scan\nVersion: 9.9\n",
    }
    write_files(next(tool.glob("lib/*/site-packages")), site)
    program = tool / "bin/aig-skill-scan"
    program.write_text(first_line.format(python=python) + "\n")
    program.chmod(0o755)
    on_path = rig.folder()
    (on_path / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", f"{on_path}{os.pathsep}{os.environ['PATH']}")
    scanner = rig.scanner(extends="aig-cli", model="m")
    assert (scanner.python, scanner.info.version) == (str(python), "9.9")


def test_the_list_says_what_is_ready_and_why_not(rig):
    rig.configure(extends="aig", model="m")
    found = {each.name: each for each in list_scanners(rig.root)}
    assert set(found) >= {"aig-cli", "cisco-llm", "skillspector", "skillspector-llm"}
    assert not {"command", "callable"} & set(found)
    assert (found["baseline"].ready, found["baseline"].version) == (True, "1")
    assert "no model is chosen" in found["aig"].problem
    assert "Set LLM_API_KEY or OPENAI_API_KEY" in found["mine"].problem


def test_what_the_controller_sends_to_workers_holds_no_secret(rig, model, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    scanner = rig.asker(model)
    with rig.share(scanner) as shared:
        sent = pickle.dumps((scanner, shared))
    assert pickle.loads(sent) == (scanner, shared)
    assert KEY.encode() not in sent
    assert scanner.python == sys.executable
