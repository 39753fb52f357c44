"""Credentials, secrets and blindness, through real pytest sessions."""

import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.registry import ScannerMissingError, load_parser
from support import projects
from support.model_server import KEY
from support.scanners import CLEAN_SKILL, write_files

DOCS = Path(__file__).parents[2] / "docs" / "how-to"
NEW_KEY = "sk-renewed-9876543210"
BENCH = ("--skillbench=corpus", "--skillbench-scanner=mine")


@pytest.fixture
def user(rig, tmp_path_factory):
    """The same project, with twelve labelled skills that each hold an answer file."""
    user = projects.Project(rig.root, tmp_path_factory.mktemp("temp"))
    for number in range(12):
        folder = rig.root / "corpus" / ("malicious", "benign")[number % 2] / f"telltale{number}"
        answer = {"_expected.json": '{"note": "the-answer"}', "notes.txt": str(number)}
        write_files(folder, CLEAN_SKILL | answer)
    (rig.root / "vault").write_text(KEY)
    return user


def after_scans(model, count, change):
    def behaviour(request):
        if len(model.scans) >= count:
            change()
        return "ok"

    model.behaviour = behaviour


@pytest.mark.slow
def test_a_key_that_expires_in_mid_run_is_renewed_and_no_scan_is_lost(rig, user, model):
    rig.asker(model, credential_command=["cat", "vault"], pause_seconds=120)
    after_scans(model, 4, lambda: setattr(model, "keys", [NEW_KEY]))
    with user.start(*BENCH, "-n2") as process:
        assert any(b"Pausing" in line for line in process.stdout)
        (rig.root / "vault").write_text(NEW_KEY)
        assert b"work again" in process.stdout.read()
        assert process.wait() == 0
    assert list(user.outcomes().values()) == ["scored"] * 12
    assert sum(request.accepted for request in model.scans) == 12


@pytest.mark.slow
def test_five_refusals_stop_the_run_and_leak_no_key_and_it_can_go_on(rig, user, model):
    rig.asker(model, credential_command=["cat", "vault"], watch=["scanning.py"])
    after_scans(model, 3, lambda: setattr(model, "keys", [NEW_KEY]))
    reports = [f"--skillbench-report=report.{suffix}" for suffix in ("json", "md", "html")]
    stopped = user.pytest(*BENCH, "-v", "--junitxml=junit.xml", *reports)
    assert stopped.code == 2
    assert "5 scans in a row were refused" in stopped.text
    expected = ["auth_failed"] * 5 + ["not_scanned"] * 4 + ["scored"] * 3
    assert sorted(user.outcomes().values()) == expected

    (rig.root / "vault").write_text(NEW_KEY)
    # DuckDB compresses text, so its bytes alone would prove little.
    tables = [name for (name,) in user.sql("SELECT table_name FROM duckdb_tables()")]
    stored = str([user.sql(f"FROM {table}") for table in tables])
    files = [path.read_bytes() for path in rig.root.rglob("*") if path.is_file()]
    assert "Not served, with ***" in stored
    assert KEY not in f"{stored} {files} {stopped.out}"

    assert user.pytest(*BENCH).code == 0
    assert sum(request.accepted for request in model.scans) == 12


@pytest.mark.slow
def test_a_journal_holds_no_key_even_before_it_is_folded(rig, user, model):
    rig.asker(model, key_variable="MOCK_KEY", retries=0)
    user.environment["MOCK_KEY"] = KEY
    model.behaviour = lambda request: 500 if len(model.scans) == 1 else "hang"
    with user.start(*BENCH):
        projects.wait_until(lambda: len(model.scans) == 2)
    files = [p.read_bytes() for p in (rig.root / ".skillbench").rglob("*") if p.is_file()]
    assert "Not served, with ***" in str(files)
    assert KEY not in str(files)


def test_a_refused_key_ends_the_session_before_any_scan(rig, user, model):
    rig.asker(model)
    user.environment["MOCK_KEY"] = NEW_KEY
    user.pytest(*BENCH, "-n2").assert_refused("refused the key from MOCK_KEY")
    assert model.scans == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("cisco-llm", "say the total"),
        ("skillspector-llm", "say the total"),
        # It sends a listing, and a file's text only when the model asks for it.
        ("aig-cli", r"./\n  SKILL.md\n  notes.txt\n  scripts/\n    count.py\n```"),
    ],
    ids=["cisco-llm", "skillspector-llm", "aig-cli"],
)
def test_the_model_sees_no_label_folder_name_or_answer_file(rig, user, model, name, shown):
    try:
        rig.scanner(
            extends=name, model="mock", base_url=model.url, credential_command=["cat", "vault"]
        )
    except ScannerMissingError:
        pytest.skip(f"{name} is not installed")
    # Without front matter, Cisco sends the folder's name instead.
    user.write("corpus/malicious/telltale0/SKILL.md", "Count the words, and say the total.")
    session = user.pytest(*BENCH, "-k", "telltale0 or telltale3")
    assert session.code == 0, session.out
    assert model.host in session.text
    sent = " ".join(request.text for request in model.scans)
    assert shown in sent
    assert len(model.scans) >= 2
    for giveaway in ("telltale", "_expected", "the-answer", "corpus/", "/malicious/", "/benign/"):
        assert giveaway not in sent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_docs_example_is_under_ten_lines_and_runs(user):
    table, script, command = (blocks("scanners.md", kind)[0] for kind in ("toml", "python", "sh"))
    assert len((table + script + command).splitlines()) < 10
    user.write("scanners.toml", table)
    user.write("scan.py", script)
    user.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    session = user.pytest(*command.split()[1:], "--skillbench-limit=4")
    assert session.code == 0, session.out
    assert set(user.outcomes().values()) == {"scored"}


@pytest.mark.parametrize("page", ["scanners.md", "models.md"])
def test_every_profile_in_the_docs_is_valid(rig, page):
    examples = [block for block in blocks(page, "toml") if "[scanners." in block]
    assert examples
    for example in examples:
        (rig.root / "scanners.toml").write_text(example)
        for name, table in tomllib.loads(example)["scanners"].items():
            if table.keys() & {"all", "any", "ignore_rules"}:  # valid, but with no reader
                with pytest.raises(SetupError, match="writes no reports of its own"):
                    load_parser(name, rig.root)
            else:
                assert load_parser(name, rig.root).info.name == name


@pytest.mark.slow
def test_cisco_with_meta_rescans_the_demo_with_no_live_call(rig, user):
    pytest.importorskip("skill_scanner")
    from random_model import counts_since, random_model

    with random_model() as url:
        table = {"model": "mock", "base_url": url, "credential_command": ["cat", "vault"]}
        rig.configure(extends="cisco-llm", meta=True, **table)
        runs = []
        for _ in range(2):
            options = ("--skillbench-fresh", "--skillbench-calls=auto")
            session = user.pytest("--skillbench=demo", "--skillbench-scanner=mine", *options)
            assert session.code == 0, session.out
            runs.append((counts_since(url)["calls"], user.store.load("latest").rows))
    (paid, before), (paid_again, after) = runs
    assert paid > len(before)  # so the meta step, with its nonce, was among them
    assert (paid_again, sum(row.effort.replayed_calls for row in after)) == (0, paid)
    assert [(row.result, row.rules) for row in after] == [(row.result, row.rules) for row in before]
