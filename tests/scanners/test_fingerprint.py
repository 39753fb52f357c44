"""The fingerprint changes with all that decides a verdict, and with nothing else."""

import shutil
import sys

import pytest

from pytest_skillbench.scanners.registry import load_scanner
from support.scanners import Rig, write_files

FILES = {"scan.py": "", "rules/a.yar": "one", "rules/deep/.b": "two", "notes.txt": ""}


def fingerprint(rig, **table):
    command = [sys.executable, str(rig.root / "scan.py"), f"-r={rig.root}/rules", "{path}"]
    usual = {"command": command, "watch": ["rules/**", "$STRICT"], "model": "m"}
    return rig.scanner(**usual | table).info.fingerprint


@pytest.fixture
def rig(rig):
    write_files(rig.root, FILES)
    return rig


@pytest.mark.parametrize(
    ("files", "changes"),
    [
        ({"rules/a.yar": "one!"}, True),
        ({"rules/deep/.b": "two!"}, True),
        ({"rules/new": ""}, True),
        ({"scan.py": "#"}, True),
        ({"notes.txt": "more"}, False),
        ({"rules/a.yar": "one"}, False),
        ({"rules/__pycache__/a.pyc": "", "rules/.DS_Store": ""}, False),
    ],
)
def test_files_count_if_they_are_watched_or_run(rig, files, changes):
    before = fingerprint(rig)
    write_files(rig.root, files)
    assert (fingerprint(rig) != before) == changes


@pytest.mark.parametrize("pattern", ["rules", "rules/", "./rules/*.yar", "**/*.yar", "rules/a.yar"])
def test_a_watched_file_counts_however_the_pattern_is_typed(rig, pattern):
    before = fingerprint(rig, watch=pattern)
    (rig.root / "rules/a.yar").write_text("edited")
    assert fingerprint(rig, watch=pattern) != before


def test_linked_rules_count_and_a_circle_of_links_ends(rig):
    outside = write_files(rig.folder(), {"c": "three"})
    (rig.root / "rules/linked").symlink_to(outside)
    (outside / "back").symlink_to(rig.root / "rules")
    before = fingerprint(rig)
    (outside / "c").write_text("edited")
    assert fingerprint(rig) != before


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        ({"model": "other"}, True),
        ({"base_url": "http://127.0.0.1:1/v1"}, True),
        ({"env": {"MODE": "deep"}}, True),
        ({"verdicts": {"bad": "malicious"}}, True),
        ({"risks": {"R": "T01"}}, True),
        ({"price": {"prompt": 1, "completion": 2}, "retries": 9, "start_timeout": 5}, False),
        ({"credential_command": ["login"], "key_variable": "K", "pause_seconds": 1}, False),
    ],
)
def test_settings_count_if_they_decide_verdicts(rig, table, changes):
    assert (fingerprint(rig, **table) != fingerprint(rig)) == changes


def test_a_moved_checkout_keeps_its_fingerprint(rig, tmp_path_factory):
    moved = Rig(write_files(tmp_path_factory.mktemp("elsewhere"), FILES))
    assert fingerprint(moved) == fingerprint(rig)


def test_a_watched_variable_counts_and_a_secret_never_does(rig, monkeypatch):
    table = {"watch": ["$STRICT", "$MY_TOKEN", "$LOGIN"], "secrets": ["LOGIN"]}
    before = fingerprint(rig, **table)
    for name in ("MY_TOKEN", "LOGIN", "UNRELATED", "PYTEST_XDIST_WORKER_COUNT"):
        monkeypatch.setenv(name, "some value")
    assert fingerprint(rig, **table) == before
    monkeypatch.setenv("STRICT", "1")
    assert fingerprint(rig, **table) != before


@pytest.fixture
def checkout(rig, monkeypatch):
    """A stand-in for SkillSpector's files."""
    folder = write_files(rig.folder(), {"skillspector/__init__.py": "", "skillspector/a.yar": ""})
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def test_two_builds_of_one_version_differ(rig, checkout):
    before = load_scanner("skillspector", rig.root).info
    (checkout / "skillspector/a.yar").write_text("rule")
    after = load_scanner("skillspector", rig.root).info
    assert after.version == before.version
    assert after.source_hash != before.source_hash
    assert after.fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("name", "variable", "changes"),
    [
        ("skillspector", "SKILLSPECTOR_MAX_WORKFLOW_SECONDS", True),
        ("skillspector", "SKILLSPECTOR_MODEL", False),
        ("skillspector", "SKILLSPECTOR_LOG_LEVEL", False),
        ("skillspector-llm", "SKILLSPECTOR_MODEL", True),
        ("skillspector-llm", "SKILLSPECTOR_MODEL_META_ANALYZER", True),
        ("skillspector-llm", "SKILLSPECTOR_COMPAT_API_KEY", False),
    ],
)
def test_a_scanners_own_variables_count(rig, checkout, monkeypatch, name, variable, changes):
    monkeypatch.setenv("SKILLSPECTOR_MODEL", "m")
    before = load_scanner(name, rig.root).info.fingerprint
    monkeypatch.setenv(variable, "99")
    assert (load_scanner(name, rig.root).info.fingerprint != before) == changes


def test_a_rule_folder_counts_by_its_content_not_its_path(rig, checkout):
    def with_rules(folder):
        return rig.scanner(extends="skillspector", yara_rules=folder).info.fingerprint

    shutil.copytree(rig.root / "rules", rig.root / "copy")
    assert with_rules("copy") == with_rules("rules")
    (rig.root / "copy/a.yar").write_text("edited")
    assert with_rules("copy") != with_rules("rules")


COMMAND = {"command": ["sh", "{path}"]}


@pytest.mark.parametrize(
    ("table", "reusable", "days", "deterministic"),
    [
        ({"extends": "baseline"}, True, None, True),
        ({"extends": "skillspector"}, True, None, True),
        ({"extends": "skillspector", "osv": True}, True, 7, False),
        ({"extends": "skillspector-llm", "model": "m"}, True, 7, False),
        ({"extends": "skillspector-llm", "model": "m", "reuse_days": 0.5}, True, 0.5, False),
        ({"extends": "skillspector-llm", "model": "m", "reuse_days": 0}, False, 0, False),
        ({"extends": "aig", "model": "m"}, False, 7, False),
        (COMMAND, False, None, True),
        ({"callable": "scan:main"}, False, None, True),
        (COMMAND | {"watch": ["rules"], "deterministic": False}, True, None, False),
        (COMMAND | {"secrets": ["LICENCE"]}, False, None, False),
        (COMMAND | {"key_variable": "CLOUD_KEY"}, False, 7, False),
        (COMMAND | {"watch": ["rules"], "model": "m"}, True, 7, False),
    ],
)
def test_reuse_needs_declared_inputs_and_expires_where_answers_drift(
    rig, checkout, table, reusable, days, deterministic
):
    info = rig.scanner(**table).info
    assert (info.reusable, info.reuse_days, info.deterministic) == (reusable, days, deterministic)
