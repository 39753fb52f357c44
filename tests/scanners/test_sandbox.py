"""What a confined scanner can and cannot do, on files and servers that each test makes."""

import os
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.scanners.sandbox import bubblewrap, view
from support.model_server import KEY
from support.sandboxes import needs_bubblewrap
from support.scanners import BAD_SKILL, CLEAN_SKILL, needs_cisco, write_files

pytestmark = needs_bubblewrap
IS_ROOT = os.geteuid() == 0
BENIGN = 'print(\'{"verdict": "benign"}\')\n'


def confined(scanner, corpus=None):
    return confine(scanner, corpus and load_corpus(str(corpus), scanner.rootdir), None, asked=True)


def passes(client, folder):
    result = client.scan(folder, 60).result
    assert result.outcome == "scored", result
    return result


def test_a_warm_process_sees_nothing_of_an_earlier_unit_or_of_another_workers(rig):
    scanner = confined(rig.function(preload=True))
    with (
        rig.share(scanner) as shared,
        rig.open(scanner, shared) as one,
        rig.open(scanner, shared) as two,
    ):
        assert shared.parent is None
        leave = """
            for folder in ("/tmp", "/dev/shm", os.environ["HOME"], path + "/../.."):
                pathlib.Path(folder, "left-behind").write_text("x")
            os.chmod(tempfile.gettempdir(), 0)
            sys.earlier = path
            answer["findings"] = [{"rule": tempfile.gettempdir(), "file": path + "/act.py"}]
        """
        [finding] = one.scan(rig.act(leave), 60).findings
        assert finding.file == "act.py"
        look = """
            assert not os.path.exists(os.path.dirname(sys.earlier))
            assert len(os.listdir(path + "/../..")) == 1
            assert "left-behind" not in os.listdir("/tmp") + os.listdir("/dev/shm")
            tempfile.mkstemp()
        """
        passes(one, rig.act(look))
        passes(one, rig.act("os.chmod(path, 0); os.chmod(os.path.dirname(path), 0)"))
        passes(one, rig.act("assert len(os.listdir(path + '/../..')) == 1"))
        assert os.path.isdir(finding.rule)
        passes(two, rig.act(f"assert not os.path.exists({finding.rule!r})"))


def test_it_has_no_privilege_and_only_the_variables_that_it_needs(rig, monkeypatch):
    for name in ("UNRELATED", "WATCHED", "OWN_TOKEN", "OTHER_TOKEN"):
        monkeypatch.setenv(name, "made-up-value")
    table = {"env": {"SET": "1"}, "watch": ["$WATCHED"], "secrets": ["OWN_TOKEN"]}
    unit = rig.act("""
        assert 0 not in (os.getuid(), os.geteuid(), os.getgid())
        status = pathlib.Path("/proc/self/status").read_text()
        assert "CapPrm:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
        assert sorted(filter(str.isdigit, os.listdir("/proc"))) == ["1", str(os.getpid())]
        assert {"SET", "WATCHED", "OWN_TOKEN", "PATH"} <= set(os.environ)
        for text in (str(os.environ), pathlib.Path("/proc/1/environ").read_text()):
            assert "UNRELATED" not in text and "OTHER_TOKEN" not in text
        pathlib.Path(path, "act.py").write_text("changed")
    """)
    with rig.session(confined(rig.function(**table))) as client:
        passes(client, unit)
    assert (unit / "act.py").read_text() != "changed"


@pytest.mark.skipif(not IS_ROOT, reason="only root has a root's rights to lose")
def test_root_loses_its_rights_over_files_and_is_told_of_one_that_the_scanner_needs(rig):
    write_files(rig.root, {"node_modules/a/own.txt": "x", "rules/words.txt": "x"})
    (rig.root / "node_modules/a/own.txt").chmod(0o600)
    scanner = rig.function(sandbox_read=["node_modules", "rules"])
    with rig.session(confined(scanner)) as client:
        result = client.scan(rig.act("open('node_modules/a/own.txt')"), 60).result
    assert "PermissionError" in result.message
    (rig.root / "rules/words.txt").chmod(0o600)
    with pytest.raises(SetupError, match=r"may not read .*words.txt.*chmod"):
        confined(scanner)


def test_a_deadline_or_a_crash_ends_all_its_processes_and_the_next_scan_works(rig):
    with rig.session(confined(rig.function())) as client:
        passes(client, rig.act("subprocess.Popen(['sleep', '600'], start_new_session=True)"))
        assert client.scan(rig.act("time.sleep(600)"), 0.2).result.outcome == "timeout"
        crashed = client.scan(rig.act("os._exit(7)"), 60).result
        assert "exited with code 7" in crashed.message
        passes(client, rig.act("assert sum(map(str.isdigit, os.listdir('/proc'))) == 2"))


@pytest.mark.slow
def test_a_model_is_reached_through_the_gateway_alone(rig, model, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    scanner = confined(rig.asker(model, base_url_variable="MOCK_URL", env=None))
    with rig.session(scanner) as client:
        scan = client.scan(rig.skill(), 60)
    assert (scan.result.outcome, scan.effort.live_calls) == ("scored", 1)
    assert [request.key for request in model.scans] == [KEY]

    table = {"base_url": model.url, "model": "mock", "base_url_variable": "MOCK_URL"}
    direct = f"import socket; socket.create_connection(('127.0.0.1', {model.server_port}))"
    with rig.session(confined(rig.function(**table))) as client:
        assert "ConnectionRefusedError" in client.scan(rig.act(direct), 60).result.message


def test_a_profile_that_needs_other_network_is_refused_with_the_remedy(rig, model):
    with pytest.raises(SetupError, match="Add base_url_variable"):
        confined(rig.asker(model))
    with pytest.raises(SetupError, match="Leave out gateway = false"):
        confined(rig.asker(model, base_url_variable="MOCK_URL", gateway=False))
    with pytest.raises(SetupError, match=r"A\.I\.G's server makes the model calls"):
        confined(rig.scanner(extends="aig", model="mock", base_url=model.url))


def test_a_profile_that_asks_for_the_sandbox_never_starts_without_it(rig):
    with pytest.raises(SetupError, match="has none"), rig.session(rig.function(sandbox=True)) as it:
        it.scan(rig.act(), 60)


@pytest.mark.slow
def test_sandbox_read_shows_more_but_never_the_corpus(rig, tmp_path_factory, monkeypatch):
    home = write_files(tmp_path_factory.mktemp("home"), {".rules/a.txt": "x", ".other/b.txt": "x"})
    monkeypatch.setenv("HOME", str(home))
    write_files(rig.root, {"data/rules.txt": "x", "data/corpus/benign/a/SKILL.md": "x"})
    corpus = rig.root / "data/corpus"
    (rig.root / "data/shortcut").symlink_to(corpus)
    scanner = confined(rig.function(sandbox_read=["~/.rules", "data"]), corpus)
    assert scanner.info.fingerprint != confined(rig.function()).info.fingerprint
    write_files(rig.root, {"data/later.txt": "x"})
    look = f"""
        assert pathlib.Path("~/.rules/a.txt").expanduser().read_text() == "x"
        assert os.listdir({str(home)!r}) == [".rules"]
        assert os.listdir("data") == ["rules.txt"]
    """
    with rig.session(scanner) as client:
        passes(client, rig.act(look))
    for path in ("data/corpus", "data/corpus/benign", "data/shortcut/benign/a/SKILL.md"):
        with pytest.raises(SetupError, match="belongs to a corpus"):
            confined(rig.function(sandbox_read=[path]), corpus)
    with pytest.raises(SetupError, match="holds devices or processes"):
        confined(rig.function(sandbox_read=["/"]))
    with pytest.raises(SetupError, match=r"sandbox_read: there is no .*missing"):
        confined(rig.function(sandbox_read=["missing"]))


def test_a_corpus_that_is_the_project_leaves_only_the_scanners_files(rig):
    files = {"skills/a/SKILL.md": "x", "labels.csv": "path,label\nskills/a,benign\n", "r.txt": "x"}
    write_files(rig.root, files)
    with rig.session(confined(rig.function(watch=["*"]), rig.root)) as client:
        look = """
            assert os.path.exists("r.txt")
            assert not {"skills", "labels.csv"} & set(os.listdir())
        """
        passes(client, rig.act(look))


def shown_of(scanner, names):
    """Those of the project's files that the sandbox would mount."""
    mounts = confined(scanner).sandbox.shown
    paths = {name: (scanner.rootdir / name).resolve() for name in names}
    return {name for name, path in paths.items() if any(map(path.is_relative_to, mounts))}


@pytest.mark.slow
@pytest.mark.parametrize("watch", [["."], ["**/*.yaml", "**/*.md", "*.csv"]])
def test_corrections_and_every_other_dataset_are_hidden(rig, monkeypatch, watch):
    monkeypatch.setenv("SKILLBENCH_CACHE", str(rig.root / "cache"))
    files = {
        "datasets.toml": '[datasets.a]\npath = "a.csv"\ncorrections = "fixes.csv"\n'
        '[datasets.b]\npath = "b"\n[datasets.absent]\npath = "absent.csv"\n',
        "a.csv": "path,label,kind\nskills/x,benign,skill\nprompt.md,benign,prompt\n",
        "fixes.csv": "id,label,reason\nskills/x,malicious,why\n",
        "b/labels.yaml": "- {path: y, label: benign}\n",
        **dict.fromkeys(("skills/x/SKILL.md", "prompt.md", "b/y/SKILL.md", "b/notes/y.md"), "x"),
        **dict.fromkeys(("cache/download/labels.yaml", "rules/own.yaml"), "x"),
    }
    write_files(rig.root, files)
    (rig.root / "shortcut").symlink_to("cache/download")
    assert shown_of(rig.function(watch=watch), files) == {"rules/own.yaml"}
    with pytest.raises(SetupError, match="belongs to a corpus"):
        confined(rig.function(sandbox_read=["b/labels.yaml"]))
    write_files(rig.root, {"a.csv": "path,label\nskills/x,unheard-of\n"})
    with pytest.raises(SetupError, match="cannot hide the units of the dataset a,"):
        confined(rig.function())


@pytest.mark.slow
@pytest.mark.parametrize("watch", [".", "*"])
def test_a_link_is_no_way_to_keys_or_history(rig, tmp_path_factory, watch):
    home = write_files(tmp_path_factory.mktemp("home"), {"keys": "x", ".env": "x", "rules": "x"})
    write_files(rig.root, {"config/live": "x", "history/index": "x"})
    links = {".env": home / "keys", "settings": home / ".env", "rules": home / "rules"}
    links |= {".env.live": "config/live", ".git": "history"}
    for name, target in links.items():
        (rig.root / name).symlink_to(target)
    assert shown_of(rig.function(watch=[watch]), links) == {"rules"}
    assert shown_of(rig.function(watch=[".env", watch]), links) == {"rules", ".env"}


def test_the_demo_is_hidden_although_it_lies_among_our_own_code(rig):
    [unit, *_] = load_corpus("demo", rig.root).units
    with rig.session(confined(rig.function())) as client:
        passes(client, rig.act(f"assert not os.path.exists({unit.content.path!r})"))


def test_too_many_paths_are_refused(rig, monkeypatch):
    monkeypatch.setattr(view, "MAX_PATHS", 3)
    with pytest.raises(SetupError, match="the limit is 3"):
        confined(rig.function())


def test_a_virtual_environment_with_an_editable_checkout_behind_a_shim(rig, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    venv.create(tools / "versions/env", symlinks=True)
    packages = sysconfig.get_path("purelib", vars={"base": tools / "versions/env"})
    checkout = {"mine/__init__.py": "import helper", "helper.py": "", "evals/labels.csv": "x"}
    write_files(tools / "checkout", checkout)
    Path(packages, "mine.pth").write_text(str(tools / "checkout"))
    shim = f'#!/bin/sh\nexec {tools}/versions/$(cat .python-version || echo env)/bin/python "$@"\n'
    write_files(tools, {"shims/python": shim})
    (tools / "shims/python").chmod(0o755)
    evals = str(tools / "checkout/evals")
    source = f"import os, mine\nassert os.path.exists('.python-version')\n{BENIGN}"
    source += f"assert not os.path.exists({evals!r})"
    write_files(rig.root, {"scan.py": source, ".python-version": "env"})
    scanner = rig.scanner(command=[str(tools / "shims/python"), "scan.py", "{path}"])
    with rig.session(confined(scanner)) as client:
        passes(client, rig.skill())


@pytest.mark.skipif(shutil.which("node") is None, reason="Node.js is not installed")
def test_an_npm_package_finds_its_dependencies_and_a_rules_file_that_is_named(rig):
    main = """#!/usr/bin/env node
        require("fs").readFileSync("rules.yml"); console.log(require("helper"))"""
    files = {
        "node_modules/mine/package.json": "{}",
        "node_modules/mine/cli.js": main,
        "node_modules/helper/index.js": """module.exports = '{"verdict": "benign"}'""",
        "node_modules/.bin/.keep": "",
        "rules.yml": "",
    }
    write_files(rig.root, files)
    (rig.root / "node_modules/mine/cli.js").chmod(0o755)
    (rig.root / "node_modules/.bin/mine").symlink_to("../mine/cli.js")
    scanner = rig.scanner(command=["node_modules/.bin/mine", "--rules=rules.yml", "{path}"])
    with rig.session(confined(scanner)) as client:
        passes(client, rig.skill())


@pytest.mark.slow
@needs_cisco
def test_cisco_judges_as_it_does_unconfined(rig):
    with pytest.raises(SetupError, match=r"needs the network for OSV\.dev look-ups"):
        confined(rig.scanner(extends="cisco", osv=True))
    with rig.session(confined(rig.scanner(extends="cisco"))) as client:
        verdicts = [passes(client, rig.skill(it)).verdict for it in (CLEAN_SKILL, BAD_SKILL)]
    assert verdicts == ["benign", "malicious"]


@pytest.mark.parametrize(
    ("user", "ubuntu_limit", "remedy"),
    [
        (1000, "1", "Ubuntu limits user namespaces. In CI, add a step that runs: sudo sysctl -w"),
        (1000, "0", "user.max_user_namespaces must not be 0"),
        (0, "1", "Root needs the right to make namespaces"),
    ],
)
def test_a_sandbox_that_cannot_be_made_is_refused(rig, monkeypatch, user, ubuntu_limit, remedy):
    cause = "bwrap: setting up uid map: Permission denied"
    write_files(
        rig.root, {"bin/bwrap": f"#!/bin/sh\necho '{cause}' >&2; exit 1", "x": ubuntu_limit}
    )
    (rig.root / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(rig.root / "bin"))
    monkeypatch.setattr(bubblewrap, "UBUNTU_LIMIT", rig.root / "x")
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(os, "chown", lambda *_, **__: None)
    with pytest.raises(SetupError) as refusal:
        confined(rig.function())
    assert cause in str(refusal.value)
    assert remedy in str(refusal.value)
