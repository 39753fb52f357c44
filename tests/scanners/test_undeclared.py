"""Which copy of a scanner runs, what stands behind its shim, and what it reads undeclared."""

import os
import shutil
import sys

import pytest

from pytest_skillbench.analysis.comparison.pairing import differences
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.scanner_files import what_changed
from pytest_skillbench.runs.confinement import confine
from support.runs import make_info
from support.sandboxes import needs_bubblewrap
from support.scanners import Rig, committed, ended, git, write_files

BENIGN = '{"verdict": "benign"}'
AGENT = {"model": "m", "base_url": "http://127.0.0.1:9/v1", "base_url_variable": "URL"}
PACKAGE = {"acme/__init__.py": "def scan(path): ...", "acme/rules/a.yar": "one"}
PNPM_SHIM = """#!/bin/sh
basedir=$(dirname "$0")
if [ -x "$basedir/node" ]; then
  exec "$basedir/node"  "$basedir/{0}" "$@"
else
  exec node  "$basedir/{0}" "$@"
fi
"""


def executables(folder, files):
    for name in files:
        (write_files(folder, files) / name).chmod(0o755)
    return folder


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


@pytest.mark.parametrize("place", ["src", "packages/core/src"])
@pytest.mark.parametrize(
    ("ours", "theirs", "named"),
    [
        ({"acme/rules/a.yar": "two"}, {}, "acme/rules/a.yar"),
        ({"acme/rules/new.yar": ""}, {}, "acme/rules/new.yar"),
        ({}, {"acme/removed.py": ""}, "acme/removed.py"),
        (
            {"acme/tests/a.py": "", "acme/A.md": ""},
            {"acme/_version.py": "", "acme/_bin/b.py": ""},
            None,
        ),
    ],
    ids=["edited", "added", "removed", "as built"],
)
def test_an_installed_package_must_be_the_projects(rig, elsewhere, place, ours, theirs, named):
    write_files(rig.root / place, PACKAGE | ours)
    site = write_files(elsewhere / "site-packages", PACKAGE | theirs)
    table = {"callable": "acme:scan", "env": {"PYTHONPATH": str(site)}}
    if named:
        with pytest.raises(SetupError, match=f"another copy would run.*{named}.*pip install -e"):
            rig.scanner(**table)
        table["watch"] = [str(site / "acme")]
    assert "acme/rules/a.yar" in rig.scanner(**table).info.files


@pytest.mark.parametrize("program", ["tools/scan.sh", "cli.js"])
def test_a_worktree_does_not_measure_the_first_checkouts_command(elsewhere, program):
    files = {"tools/scan.sh": "#!/bin/sh\n", "cli.js": "#!/usr/bin/env node\n"}
    first = executables(elsewhere / "first", files | {"package.json": '{"name": "acme"}'})
    git(committed(first), "worktree", "add", first / "second")
    for root, other in ((first, first / "second"), (first / "second", first)):
        with pytest.raises(SetupError, match="another copy would run"):
            Rig(root).scanner(command=[str(other / program), "{path}"])
        assert program in Rig(root).scanner(command=[f"./{program}", "{path}"]).info.files


def test_a_namesake_is_no_copy(rig, elsewhere):
    write_files(rig.root, {"baseline.py": "", "src/acme/helper.py": ""})
    assert rig.scanner(extends="baseline").info.reusable
    environment = {"PYTHONPATH": str(write_files(elsewhere, PACKAGE))}
    assert rig.scanner(callable="acme:scan", env=environment).info.files


@needs_bubblewrap
@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_pnpms_shim_is_followed_to_its_package_and_dependencies(rig, elsewhere):
    store = elsewhere / "global/5/.pnpm"
    package, script = store / "acme@1.2.3/node_modules/acme", "console.log(require('words'))"
    write_files(package, {"package.json": '{"version": "1.2.3"}', "cli.js": script})
    write_files(store, {"words@1/node_modules/words/index.js": f"module.exports = '{BENIGN}'"})
    package.with_name("words").symlink_to("../../words@1/node_modules/words")
    executables(elsewhere, {"acme": PNPM_SHIM.format(package.relative_to(elsewhere) / "cli.js")})
    scanner = rig.scanner(command=[str(elsewhere / "acme"), "{path}"], watch=["$MODE"])
    assert (scanner.info.version, scanner.info.reusable) == ("1.2.3", True)
    assert ended(rig.scan(confine(scanner, None, None, asked=True))) == "benign"


@pytest.mark.parametrize(
    "line", ['exec "{}/bin/pyenv" exec "$program" "$@"', 'exec {}/bin/asdf exec "acme" "$@" # note']
)
def test_a_version_managers_shim_is_followed(rig, elsewhere, line):
    manager = f'#!/bin/sh\n[ "$1" = which ] && echo {elsewhere}/versions/1/bin/$2\n'
    files = {"bin/pyenv": manager, "bin/asdf": manager}
    files["shims/acme"] = f"#!/bin/sh\n{line.format(elsewhere)}\n"
    executables(elsewhere, files | {"versions/1/bin/acme": f"#!{sys.executable}\nimport words"})
    table = {"command": [str(elsewhere / "shims/acme"), "{path}"], "watch": ["$MODE"]}
    infos = []
    for text in ("", "#"):
        write_files(elsewhere, {"versions/1/bin/words.py": text})
        infos.append(rig.scanner(**table).info)
    assert (infos[0].reusable, what_changed(*infos)) == (True, "files words.py")


@needs_bubblewrap
def test_a_launcher_that_cannot_be_followed_is_refused_with_what_it_needs(rig, elsewhere):
    launcher = '#!/bin/sh\nexec "$(dirname "$0")/../opt/run" "$@"\n'
    executables(elsewhere, {"bin/acme": launcher, "opt/run": f"#!/bin/sh\necho '{BENIGN}'"})
    table = {"command": [str(elsewhere / "bin/acme"), "{path}"], "sandbox": True}
    with pytest.raises(SetupError, match=r"opt/run.*watch.*sandbox_read"):
        confine(rig.scanner(**table), None, None)
    scanner = confine(rig.scanner(**table, watch=[str(elsewhere / "opt")]), None, None)
    assert ended(rig.scan(scanner)) == "benign"


@needs_bubblewrap
@pytest.mark.parametrize(
    ("table", "corpus", "sandboxed"),
    [
        (AGENT, "own", True),
        (AGENT, None, True),
        (AGENT, "demo", False),
        (AGENT | {"sandbox": False}, "own", False),
        ({}, "own", False),
    ],
)
def test_a_possible_agent_is_confined_on_all_but_the_demo(rig, table, corpus, sandboxed):
    write_files(rig.root, {"own/benign/a/SKILL.md": "a"})
    corpus = corpus and load_corpus(str(rig.root / "own") if corpus == "own" else corpus, rig.root)
    assert confine(rig.function("", **table), corpus, None).info.sandboxed == sandboxed


@pytest.mark.parametrize(
    "table",
    [
        {"callable": "acme:scan", "model": "m"},
        {"callable": "acme:scan", "key_variable": "CLOUD_KEY"},
        {"callable": "acme:scan", "gateway": False} | AGENT,
        {"extends": "skillspector-llm", "provider": "codex-cli"},
    ],
)
def test_an_agent_that_cannot_be_confined_is_refused(rig, elsewhere, monkeypatch, table):
    write_files(elsewhere, PACKAGE | {"skillspector/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(elsewhere))
    with pytest.raises(SetupError, match="add sandbox = false"):
        confine(rig.scanner(**table), None, None)
    assert not confine(rig.scanner(**table, sandbox=False), None, None).info.sandboxed


@pytest.mark.slow
@needs_bubblewrap
@pytest.mark.parametrize(
    ("code", "watch"),
    [
        ("glob.glob('rules/*.yar')", "rules"),
        ("Path(__file__).parent / 'rules'", "rules"),
        ("open(f'{here}/words.txt')", "words.txt"),
        ("Path.home() / '.config' / 'acme'", "~/.config/acme"),
        ("expanduser('~/.acmerc')", "~/.acmerc"),
        ("subprocess.run(['acme-engine', path])", "~/tools/acme-engine"),
        ("os.environ.get('ACME_LEVEL')", "$ACME_LEVEL"),
        (
            "['~/.ssh/id_rsa', 'README.md', 'SKILL.md', '*.py', '/tmp', 'acme-engine']  # rules",
            None,
        ),
    ],
)
def test_confinement_by_default_never_hides_what_it_names(rig, elsewhere, monkeypatch, code, watch):
    write_files(rig.root, dict.fromkeys(("rules/a.yar", "words.txt", "README.md"), "x"))
    write_files(elsewhere, dict.fromkeys((".config/acme/a", ".acmerc", ".ssh/id_rsa"), "x"))
    executables(elsewhere, {"tools/acme-engine": ""})
    monkeypatch.setenv("PATH", f"{elsewhere}/tools", prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(elsewhere))
    monkeypatch.setenv("ACME_LEVEL", "3")
    if watch:
        with pytest.raises(SetupError, match="might change its verdicts") as refusal:
            confine(rig.function(code, **AGENT), None, None)
        assert f"it names {os.path.expanduser(watch)}, which" in str(refusal.value)
    assert confine(rig.function(code, **AGENT, watch=watch), None, None).info.sandboxed


@pytest.mark.parametrize(
    ("files", "same"),
    [
        ({"tracked.txt": "new"}, False),
        ({"rules/untracked.yar": ""}, False),
        ({"ignored.yar": "new"}, False),
        ({"notes.txt": "", "scans.log": "", "card.json": '{"skillbench_version": "1"}'}, True),
    ],
)
def test_the_surroundings_change_with_what_an_unwatched_scanner_may_read(rig, files, same):
    code = "['rules', 'ignored.yar', 'scans.log']\nopen('notes.txt', 'a')"
    names = ("tracked.txt", "rules/a.yar", "ignored.yar", "card.json")
    write_files(rig.root, dict.fromkeys(names, '{"skillbench_version": "0"}'))
    write_files(rig.root, {".gitignore": "ignored.yar", "ignored.yar": "old"})
    assert rig.function(code).info.surroundings is None
    committed(rig.root)
    before = rig.function(code).info.surroundings
    write_files(rig.root, files)
    assert before is not None
    assert (rig.function(code).info.surroundings == before) == same


def test_no_password_is_recorded_and_an_older_record_still_compares(rig, monkeypatch):
    address = "postgres://me:{}@db.invalid/rules".format
    monkeypatch.setenv("RULES_DB", address("Watched-1"))
    monkeypatch.setenv("MODE", "deep")
    table = {"command": ["sh", "{path}", address("pw")], "env": {"OTHER_DB": address("typed")}}
    scanner = rig.scanner(**table, watch=["$RULES_DB", "$MODE"])
    record = scanner.info.model_dump_json()
    assert [it for it in ("Watched-1", ":pw@", "typed", "deep") if it in record] == []
    assert "Watched-1" not in scanner.secrets().mask(f"No way to {address('Watched-1')}")

    plain = {"$RULES_DB": address("Watched-1"), "$MODE": "deep", "$OTHER_DB": address("typed")}
    older = scanner.info.model_dump() | {"settings": scanner.info.settings | plain}
    older = ScannerInfo.model_validate(older)
    assert differences(make_info(scanner=older), make_info(scanner=scanner.info)) == ()
