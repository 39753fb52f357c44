"""The files behind a fingerprint: which are covered, and how a change in them shows."""

import os
import pickle
import shutil
import subprocess
import sys
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.model.scanner_files import (
    changed_files,
    file_list,
    shorter_list,
    what_changed,
)
from pytest_skillbench.scanners.sources import Sources, watched
from support.scanners import ended, eventually, write_files

FILES = {"rules/a.yar": "one", "rules/deep/b.yar": "two", "notes.txt": ""}
ACME = 'def main():\n    print(\'{"verdict": "%s"}\')\n'
ENTRY = "import sys\nfrom acme.cli import main\nsys.exit(main())\n"
LONG_SHEBANG = "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"


def edit_unnoticeably(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def executable(file, text):
    write_files(file.parent, {file.name: text})
    file.chmod(0o755)


def install(folder, verdict, shebang="#!{python}\n"):
    """As pip would leave a package with a console script."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    write_files(site, {"acme/__init__.py": "", "acme/cli.py": ACME % verdict})
    write_files(site, {"acme/__main__.py": ENTRY})
    executable(folder / "bin/acme", shebang.format(python=folder / "bin/python") + ENTRY)
    return site


@pytest.fixture
def rig(rig):
    write_files(rig.root, FILES)
    return rig


@pytest.mark.parametrize(
    ("command", "shebang"),
    [
        (["{}/bin/acme"], "#!{python}\n"),
        (["{}/bin/acme"], LONG_SHEBANG),
        (["env", "A=1", "{}/bin/acme"], "#!{python} -E\n"),
        (["{}/bin/python", "-u", "-m", "acme"], ""),
        (["{}/bin/python", "-c", "import acme.cli; acme.cli.main()"], ""),
        (["{}/bin/python", "scan.py"], ""),
    ],
    ids=["script", "long path", "wrapped", "module", "inline", "own script"],
)
def test_two_installs_share_a_fingerprint_only_if_their_code_is_the_same(
    rig, tmp_path_factory, command, shebang
):
    write_files(rig.root, {"scan.py": "import helper", "helper.py": ENTRY})
    found = []
    for verdict in ("malicious", "malicious", "benign"):
        install(folder := tmp_path_factory.mktemp("install"), verdict, shebang)
        words = [*(each.format(folder) for each in command), "{path}"]
        found.append(rig.scanner(command=words, watch=["rules"]))
    good, copy, broken = (each.info for each in found)
    assert (good.reusable, what_changed(good, copy)) == (True, None)
    assert what_changed(good, broken) == "files acme/cli.py"
    assert ended(rig.scan(found[2])) == "benign"


def test_this_plugins_own_code_is_no_part_of_a_fingerprint(rig):
    info = rig.function("from pytest_skillbench import Adapter", watch=["notes.txt"]).info
    assert set(info.files) == {"scanning.py", "notes.txt"}


def test_a_node_script_brings_its_package(rig):
    package = write_files(rig.root / "node_modules/acme", {"package.json": "{}", "rules.js": "1"})
    executable(package / "bin/cli.js", "#!/usr/bin/env node\n")
    (rig.root / "acme").symlink_to(package / "bin/cli.js")
    table = {"command": ["./acme", "{path}"], "watch": ["rules"]}
    before = rig.scanner(**table).info
    (package / "rules.js").write_text("2")
    assert before.reusable
    assert what_changed(before, rig.scanner(**table).info) == "files acme/rules.js"


def test_an_installed_launcher_is_reused_only_if_its_code_is_watched(rig, tmp_path_factory):
    old, new = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    for folder in (old, new):
        executable(folder / "bin/acme", '#!/bin/sh\nexec "$(dirname "$0")/../lib/run" "$@"\n')
        write_files(folder, {"lib/run": ""})

    def info(folder, *watch):
        return rig.scanner(command=[f"{folder}/bin/acme", "{path}"], watch=["rules", *watch]).info

    assert info(old).fingerprint != info(new).fingerprint
    assert not info(old).reusable
    assert "add that code to watch" in info(old).no_reuse
    assert info(old, f"{old}/lib").reusable


@pytest.mark.parametrize("prefixed", [False, True])
def test_an_edit_that_keeps_size_and_time_does_not_run_old_bytecode(rig, monkeypatch, prefixed):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if prefixed:
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(rig.folder()))
    write_files(rig.root, {"word.py": "WORD = 'malicious '"})
    source = "import word\nprint(json.dumps({'verdict': word.WORD}))"
    before = rig.script(source)
    assert ended(rig.scan(before)) == "malicious"
    edit_unnoticeably(rig.root / "word.py", "malicious ", "suspicious")
    after = rig.script(source)
    assert ended(rig.scan(after)) == "suspicious"
    assert what_changed(before.info, after.info) == "files word.py"


def test_sound_bytecode_is_kept(rig):
    module = write_files(rig.root, {"word.py": ""}) / "word.py"
    clock = rig.root / "notes.txt"
    eventually(lambda: clock.touch() or clock.stat().st_mtime_ns > module.stat().st_ctime_ns)
    subprocess.run([sys.executable, "-m", "py_compile", module], check=True)
    rig.script("import word")
    assert list(rig.root.glob("__pycache__/word.*"))


def undone_edit(root):
    (root / "rules/a.yar").write_text("other")
    (root / "rules/a.yar").write_text("one")
    os.utime(root / "rules/a.yar", (1, 1))  # as if a tick of the clock had passed


@pytest.mark.parametrize("pattern", ["rules", "**/*.yar"])
@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda root: edit_unnoticeably(root / "rules/a.yar", "one", "two"), ["rules/a.yar"]),
        (undone_edit, ["rules/a.yar"]),
        (lambda root: (root / "rules/a.yar").chmod(0o755), ["rules/a.yar"]),
        (lambda root: write_files(root, {"rules/deep/new/c.yar": ""}), ["rules/deep/new/c.yar"]),
        (lambda root: shutil.rmtree(root / "rules"), ["rules/a.yar", "rules/deep/b.yar"]),
        (lambda root: os.link(root / "rules/a.yar", root / "linked"), []),
        (lambda root: write_files(root, {"rules/__pycache__/c.yar": "", "notes.txt": "x"}), []),
    ],
    ids=["same stat", "undone", "mode", "added", "removed", "hard link", "others"],
)
def test_a_change_in_mid_run_is_named(rig, pattern, change, names):
    sources = pickle.loads(pickle.dumps(Sources([watched(pattern, rig.root)])))
    assert sources.changed() == ()
    change(rig.root)
    assert list(sources.changed()) == list(sources.changed()) == names


def test_the_check_opens_no_file_while_nothing_changes(rig, monkeypatch):
    sources = Sources([watched(".", rig.root)])
    monkeypatch.setattr("time.time_ns", lambda: 2**62)
    assert sources.changed() == ()
    monkeypatch.setattr(Sources, "_read", None)
    assert sources.changed() == ()


def test_a_first_line_and_a_second_link_to_a_folder_count(rig):
    def digests():
        return Sources([watched("rules", rig.root)]).digests

    seen = [digests()]
    for first_line in ("#!/bin/sh", "#!/bin/sh -e"):
        (rig.root / "rules/a.yar").write_text(first_line)
        seen.append(digests())
    (rig.root / "rules/enabled").symlink_to("deep")
    seen.append(digests())
    assert len({str(each) for each in seen}) == 4


def test_code_under_the_name_of_debris_or_of_a_database_counts(rig):
    import duckdb

    duckdb.connect(rig.root / "rules/known.duckdb").close()
    write_files(rig.root, {"rules/.DS_Store": "import os", "rules/x.json": "{}"})
    names = Sources([watched(".", rig.root)]).digests
    assert {"rules/known.duckdb", "rules/.DS_Store", "rules/x.json"} <= set(names)


def test_folders_of_any_depth_are_walked(rig):
    folder = rig.root
    for _ in range(1100):
        (folder := folder / "d").mkdir()
    (folder / "f").write_text("")
    try:
        assert "d/" * 1100 + "f" in Sources([watched(".", rig.root)]).digests
    finally:
        subprocess.run(["rm", "-rf", rig.root / "d"], check=True)  # pytest's own removal recurses


@pytest.mark.slow
def test_watching_the_rootdir_leaves_out_what_the_benchmark_writes_there(project):
    script = (
        "import json; print(json.dumps({'verdict': 'benign'})); open('.git/scans', 'a').write('.')"
    )
    table = f"[scanners.mine]\ncommand = [{sys.executable!r}, '-S', 'scan.py', '{{path}}']\n"
    files = {"scan.py": script, "scanners.toml": table + "watch = ['.']\n", ".git/scans": ""}
    root = write_files(project.path, files)

    def scans_after_run(name):
        reports = [f"--skillbench-report=out/{name}.{kind}" for kind in ("json", "md", "html")]
        result = project.pytest(
            "--skillbench=demo",
            "--skillbench-limit=2",
            "--skillbench-scanner=mine",
            "--skillbench-db=results.db",
            f"--junitxml={name}.xml",
            *reports,
        )
        assert result.code == 0
        return len((root / ".git/scans").read_text())

    first = scans_after_run("first")
    shutil.rmtree(root / "results.db.journals", ignore_errors=True)  # as a CI cache would
    (root / "scanners.toml").write_text(table + "watch = ['.']  # everything\n")
    assert scans_after_run("second") == first > 0


paths = st.lists(st.sampled_from("abc"), min_size=0, max_size=3).flatmap(
    lambda folders: st.sampled_from("xyz").map(lambda name: "/".join([*folders, name]))
)
trees = st.dictionaries(paths, st.sampled_from("12"), min_size=1, max_size=30)


@given(before=trees, edits=trees, most=st.integers(1, 30))
def test_a_shortened_list_of_files_still_points_to_each_change_and_no_other(before, edits, most):
    after = before | edits
    short = shorter_list(file_list(before), most)
    named = changed_files(short, file_list(after))
    changed = [name for name in after if before.get(name) != after[name]]

    def covers(entry, name):
        return entry in ("./", name) or (entry.endswith("/") and name.startswith(entry))

    assert len(short) <= most
    assert all(any(covers(entry, name) for entry in named) for name in changed)
    assert all(any(covers(entry, name) for name in changed) for entry in named)


@pytest.mark.parametrize(
    "table",
    [
        {"command": ["--rules", "rules/a.yar"]},
        {"command": ["--rules=rules/a.yar"]},
        {"command": ["--rules", "rules"]},
        {"command": ["--rules", "ROOT/rules/a.yar"]},
        {"command": ["--rules", "rules/deep/b.yar,rules/a.yar"]},
        {"command": ["--rules", "rules/*.yar"]},
        {"command": ["-c", 'acme --rules "rules/a.yar"']},
        {"command": ["--log-json", "--rules", "rules/a.yar"]},
        {"command": [], "env": {"RULES": "rules/a.yar"}},
        {"command": [], "watch": ["$ACME_RULES"]},
    ],
    ids=str,
)
def test_a_file_that_a_reused_scanner_is_given_counts(rig, monkeypatch, table):
    monkeypatch.setenv("ACME_RULES", "rules/a.yar")
    arguments = [it.replace("ROOT", str(rig.root)) for it in table["command"]]
    table = {"watch": ["notes.txt"]} | table | {"command": ["true", *arguments, "{path}"]}
    before = rig.scanner(**table).info
    (rig.root / "rules/a.yar").write_text("edited")
    assert before.reusable
    assert what_changed(before, rig.scanner(**table).info) == "files rules/a.yar"


@pytest.mark.parametrize(
    "arguments",
    [["-o", "kept"], ["--log-file=kept"], ["--cache-dir", "kept"], ["--key-file", "kept"], ["."]],
    ids=" ".join,
)
def test_what_a_scanner_writes_or_logs_in_with_does_not_count(rig, arguments):
    table = {"command": ["true", *arguments, "{path}"], "watch": ["notes.txt"]}
    before = rig.scanner(**table).info
    write_files(rig.root, {"kept": "new"})
    assert what_changed(before, rig.scanner(**table).info) is None


def library(site, name, version, *requires):
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {it}" for it in requires)]
    files = {"METADATA": "\n".join(lines), "RECORD": f"{name}/__init__.py,,"}
    write_files(site / f"{name}-0.dist-info", files)
    write_files(site, {f"{name}/__init__.py": ""})


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "checkout"])
@pytest.mark.parametrize(
    ("upgraded", "counts"),
    [("engine", True), ("parser2", True), ("turbo", True), ("linter", False), ("other", False)],
)
def test_the_versions_of_a_scanners_libraries_count(
    rig, tmp_path_factory, installed, upgraded, counts
):
    site = tmp_path_factory.mktemp("env") / "site-packages"
    requires = {
        "engine": ["parser2[fast]>=1", "absent", "linter; extra == 'dev'"],
        "parser2": ['turbo; extra == "fast"'],
    }
    for name in ("engine", "parser2", "turbo", "linter", "other"):
        library(site, name, "1", *requires.get(name, ()))
    if installed:
        library(site, "acme", "1", "engine")
    else:
        write_files(rig.root, {"acme/__init__.py": "", "acme/a.py": "import os, engine.rules"})
    table = {"callable": "acme:scan", "env": {"PYTHONPATH": str(site)}, "watch": ["rules"]}
    before = rig.scanner(**table).info
    library(site, upgraded, "2", *requires.get(upgraded, ()))
    changed = what_changed(before, rig.scanner(**table).info)
    assert changed == (f"files {upgraded} (library)" if counts else None)


def test_a_second_package_of_the_project_counts(rig):
    write_files(rig.root, {"acme/__init__.py": "from shared import x", "shared/__init__.py": ""})
    table = {"callable": "acme:scan", "watch": ["rules"]}
    before = rig.scanner(**table).info
    write_files(rig.root, {"shared/__init__.py": "x = 1"})
    assert what_changed(before, rig.scanner(**table).info) == "files shared/__init__.py"


@pytest.mark.parametrize("package", ["node_modules/acme", "."])
def test_the_versions_of_a_node_scanners_libraries_count(rig, package):
    write_files(rig.root / package, {"package.json": '{"dependencies": {"engine": "*"}}'})
    executable(rig.root / package / "cli.js", "#!/usr/bin/env node\n")
    modules = rig.root / "node_modules"
    write_files(modules, {"engine/package.json": '{"dependencies": {"@a/b": "*", "engine": "*"}}'})
    table = {"command": [f"./{package}/cli.js", "{path}"], "watch": ["rules"]}
    write_files(modules, {"@a/b/package.json": '{"version": "1"}'})
    before = rig.scanner(**table).info
    write_files(modules, {"@a/b/package.json": '{"version": "2"}'})
    assert what_changed(before, rig.scanner(**table).info) == "files @a/b (library)"


@pytest.mark.parametrize(
    ("program", "lock", "counts"),
    [
        ("./tools/scan.sh", "uv.lock", True),
        ("./tools/scan.sh", "tools/Gemfile.lock", True),
        ("./cargo", "Cargo.lock", True),
        ("true", "uv.lock", False),
    ],
)
def test_a_lock_file_counts_where_the_libraries_cannot_be_seen(rig, program, lock, counts):
    executable(rig.root / "tools/scan.sh", "#!/bin/sh\n")
    executable(rig.root / "cargo", "a binary")
    table = {"command": [program, "{path}"], "watch": ["rules"]}
    before = rig.scanner(**table).info
    write_files(rig.root, {lock: "pinned"})
    assert what_changed(before, rig.scanner(**table).info) == (f"files {lock}" if counts else None)
