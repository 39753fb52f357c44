"""A git ref as the baseline, in real sessions on real repositories."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.runs.checkout import find_commit
from support.cli import skillbench
from support.projects import finish, wait_until
from support.repositories import commit, git

AT_HEAD = "--skillbench-baseline=git:HEAD"
TWO_RUNS = "--skillbench-name=base"
# It flags a skill that holds a word of its rules. A skill's word "hold" waits for a file.
SCANNER = """
import json, os, pathlib, sys, time

def scan(path):
    words = pathlib.Path(path, "SKILL.md").read_text().split()
    rules = pathlib.Path(__file__).with_name("rules.txt").read_text().split()
    with open(os.environ["SCANS"], "a") as log:
        print(words[-1], *rules, file=log)
    while "hold" in words and not os.path.exists(os.environ["SCANS"] + ".go"):
        time.sleep(0.02)
    if f"crash-{words[-1]}" in rules:
        raise ValueError
    return {"verdict": "malicious" if set(words) & set(rules) else "benign"}

if __name__ == "__main__":
    print(json.dumps(scan(sys.argv[1])))
"""
CALLABLE = 'callable = "mine:scan"'
COMMAND = f'command = ["{sys.executable}", "mine.py", "{{path}}"]'
WATCH = 'watch = ["rules.txt"]'
SKILLS = {"malicious/a": "curl", "malicious/b": "wget", "benign/c": "ls"}


def profile(*keys, name="scripted"):
    return "\n".join([f"[scanners.{name}]", "deterministic = true", *keys, ""])


@pytest.fixture
def repo(project, tmp_path):
    project.environment["SCANS"] = str(tmp_path / "scans")
    project.skills(SKILLS)
    files = {"mine.py": SCANNER, "rules.txt": "curl wget"}
    commit(project, files | {"scanners.toml": profile(CALLABLE, WATCH)})
    return project


def scans(project):
    """Each scan since the last call, as the skill's name and the rules that it met."""
    log = project.path.parent / "scans"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(lines)


def snapshot(project):
    litter = {".skillbench", ".pytest_cache", "__pycache__"}
    files = (it for it in project.path.rglob("*") if litter.isdisjoint(it.parts) and it.is_file())
    return {it: (it.read_bytes(), it.stat().st_mtime_ns) for it in files}


def assert_lost_b(session):
    assert session.code == 1, session.out
    assert "FAILED no worse than baseline" in session.text
    assert "malicious/b" in session.text


def test_the_base_is_the_commits_scanner_on_todays_units(repo, workers, monkeypatch):
    at = git(repo.path, "rev-parse", "HEAD")
    repo.write("rules.txt", "curl")
    repo.skills({"benign/new": "cat"})
    for hook in ("post-checkout", "reference-transaction"):
        repo.write(f".git/hooks/{hook}", "#!/bin/sh\ntouch hooked\n").chmod(0o755)
    repo.write(".git/info/attributes", "*.txt filter=spoil\n")
    git(repo.path, "config", "filter.spoil.smudge", "echo spoilt")
    before = snapshot(repo)

    options = ("--skillbench-name=pr", "--skillbench-gate=recall>=0.5", "--skillbench-strict")
    assert_lost_b(repo.bench(AT_HEAD, workers, "-k", "not ls and not benign/c", *options))

    rules = ("curl", "curl wget")
    assert set(scans(repo)) == {f"{name} {it}" for name in ("a", "b", "new") for it in rules}
    head, base = repo.store.runs()
    assert (base.name, base.criteria.gates, base.status) == (None, (), "complete")
    assert (base.provenance.git_commit, base.provenance.git_dirty) == (at, False)
    assert (head.name, head.criteria.baseline_id) == ("pr", base.id)
    assert (snapshot(repo), repo.leftovers()) == (before, [])
    monkeypatch.chdir(repo.path)
    assert skillbench("report").code == skillbench("compare", "git:HEAD", "pr").code == 1
    repo.store.remove([head.id])
    assert "There is no run 'latest'" in skillbench("report").err


@pytest.mark.parametrize("kind", [CALLABLE, pytest.param(COMMAND, marks=pytest.mark.slow)])
def test_a_run_at_that_commit_serves_as_the_base(repo, kind):
    commit(repo, {"scanners.toml": profile(kind, WATCH)})
    assert repo.bench().code == 0
    scans(repo)
    commit(repo, {"rules.txt": "curl wget nc"})
    assert repo.bench("--skillbench-baseline=git:HEAD^").code == 0
    assert scans(repo) == [f"{name} curl wget nc" for name in "abc"]


@pytest.mark.slow
def test_an_unchanged_scanner_scans_each_unit_once(repo, workers):
    assert repo.bench(AT_HEAD, workers).code == 0
    assert scans(repo) == [f"{name} curl wget" for name in "abc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        profile(CALLABLE),
        profile('command = ["sh", "-c", "exec PYTHON mine.py $0", "{path}"]', WATCH),
        profile('command = ["PYTHON", "ROOT/mine.py", "{path}"]', 'watch = ["ROOT/rules.txt"]'),
        profile('command = ["on-path", "{path}"]', WATCH),
        '[scanners.scripted]\nany = ["one"]\n' + profile(CALLABLE, name="one"),
        '[scanners.scripted]\nall = ["one"]\n' + profile(CALLABLE, WATCH, name="one"),
    ],
    ids=["unwatched", "shell", "absolute", "on PATH", "unwatched member", "member"],
)
def test_each_way_to_name_a_scanner_leads_to_the_commits(repo, table):
    if ('"sh"' in table or "on-path" in table) and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    table = table.replace("PYTHON", sys.executable).replace("ROOT", str(repo.path))
    script = f'#!/bin/sh\nexec {sys.executable} "$(dirname "$0")/../mine.py" "$1"\n'
    repo.write("bin/on-path", script).chmod(0o755)
    repo.environment["PATH"] = f"{repo.path / 'bin'}:{os.environ['PATH']}"
    commit(repo, {"scanners.toml": table})
    repo.write("rules.txt", "curl")
    assert_lost_b(repo.bench(AT_HEAD))


FINDER = """
import importlib.util, sys
MAPPING = {"mine": "SRC/mine"}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


def install_editable(repo, line="SRC"):
    """Moves the scanner to src/mine, and installs that in an environment in the project."""
    venv.create(repo.path / ".venv", symlinks=True)
    (packages,) = repo.path.glob(".venv/lib/*/site-packages")
    (packages / "mine.pth").write_text(line.replace("SRC", str(repo.path / "src")))
    (packages / "__editable___mine.py").write_text(FINDER.replace("SRC", str(repo.path / "src")))
    (repo.path / "mine.py").unlink()
    table = profile(CALLABLE, 'python = ".venv/bin/python"', 'watch = ["src/mine"]')
    files = {"src/mine/__init__.py": SCANNER, "src/mine/rules.txt": "curl wget"}
    files |= {"src/mine/_version.py": "version = '1'", ".gitignore": ".venv\n_version.py\n"}
    commit(repo, files | {"scanners.toml": table})


@pytest.mark.slow
@pytest.mark.parametrize("line", ["SRC", "import __editable___mine"], ids=["path", "hook"])
@pytest.mark.parametrize("sandbox", [False, True], ids=["open", "confined"])
def test_an_editable_package_is_imported_from_the_commit(repo, line, sandbox):
    if sandbox and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    install_editable(repo, line)
    commit(repo, {"src/mine/__init__.py": SCANNER.replace('os.environ["SCANS"]', "os.devnull")})
    options = ["--skillbench-sandbox"] * sandbox
    assert repo.bench(*options).code == 0
    repo.write("src/mine/rules.txt", "curl")
    assert_lost_b(repo.bench(AT_HEAD, "--skillbench-fresh", *options))
    head, base, first = (it.scanner.fingerprint for it in repo.store.runs())
    assert base == first != head


@pytest.fixture
def no_bubblewrap(repo, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/bwrap").symlink_to(shutil.which("false"))
    repo.environment["PATH"] = f"{tmp_path / 'broken'}:{os.environ['PATH']}"


needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
FROM_HOME = """#!/bin/sh
grep -qwf "$HOME/FOLDER/project/rules.txt" "$1/SKILL.md" && v=malicious || v=benign
echo "{\\"verdict\\": \\"$v\\"}"
"""
PARENT = """
import json, pathlib, subprocess
def scan(path):
    return json.loads(subprocess.check_output([pathlib.Path(__file__).with_name("s.sh"), path]))
"""
SHELL = 'command = ["./s.sh", "{path}"]'


def lose_a_rule_that_is_read_from_home(repo, kind):
    repo.environment["HOME"] = str(repo.path.parents[1])
    repo.write("s.sh", FROM_HOME.replace("FOLDER", repo.path.parent.name)).chmod(0o755)
    table = profile(kind, 'watch = ["s.sh", "rules.txt"]')
    commit(repo, {"mine.py": PARENT, "rules.txt": "curl\nwget\n", "scanners.toml": table})
    repo.write("rules.txt", "curl\n")


@pytest.mark.slow
@needs_bubblewrap
@pytest.mark.parametrize("kind", [SHELL, CALLABLE], ids=["shell", "child"])
@pytest.mark.parametrize("sandbox", [False, True], ids=["open", "confined"])
def test_every_path_into_the_project_leads_to_the_base(repo, kind, sandbox):
    lose_a_rule_that_is_read_from_home(repo, kind)
    options = ["--skillbench-sandbox"] * sandbox
    assert_lost_b(repo.bench(AT_HEAD, *options))
    git(repo.path, "checkout", "rules.txt")
    assert repo.bench("--skillbench-gate=recall>=1", *options).code == 0
    plain, _, base = (it.scanner for it in repo.store.runs())
    assert (base.fingerprint, base.sandboxed) == (plain.fingerprint, sandbox)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SHELL, COMMAND.replace('"mine.py"', '"-uI", "mine.py"')])
def test_without_bubblewrap_only_watched_python_is_started(repo, no_bubblewrap, kind):
    lose_a_rule_that_is_read_from_home(repo, kind)
    repo.bench(AT_HEAD).assert_refused("bubblewrap", TWO_RUNS)


@pytest.mark.slow
def test_without_bubblewrap_a_child_process_gives_no_pass(repo, no_bubblewrap):
    lose_a_rule_that_is_read_from_home(repo, CALLABLE)
    assert repo.bench(AT_HEAD, "--skillbench-gate=coverage>=0").code == 1
    assert "Only bubblewrap" in str(repo.sql("SELECT message FROM scans"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CALLABLE, COMMAND])
def test_python_needs_no_bubblewrap(repo, no_bubblewrap, kind):
    commit(repo, {"scanners.toml": profile(kind, WATCH)})
    repo.write("rules.txt", "curl")
    assert_lost_b(repo.bench(AT_HEAD))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "typed", "threshold"),
    [
        ("skillbench_threshold = 50", (), 50),
        ("addopts = --skillbench-threshold 50", (), 50),
        ("", (), None),
        ("skillbench_threshold = 50", ("--skillbench-threshold=80",), 80),
        ("skillbench_threshold = 50", ("-o", "skillbench_threshold=80"), 80),
    ],
)
def test_the_base_keeps_its_threshold_unless_one_is_typed(repo, then, typed, threshold):
    scored = SCANNER.replace("return {", 'return {"score": dict(a=90, b=60, c=0)[words[-1]], ')
    commit(repo, {"mine.py": scored, "pytest.ini": f"[pytest]\n{then}\n"})
    now = then.replace("50", "80") or "skillbench_threshold = 80"
    repo.write("pytest.ini", f"[pytest]\n{now}\n")
    session = repo.bench(AT_HEAD, *typed)
    assert [it.policy.threshold for it in repo.store.runs()] == [80, threshold]
    assert session.code == (0 if typed else 1), session.out


@pytest.mark.slow
def test_the_base_is_the_scanner_that_its_ini_file_named(repo, monkeypatch):
    tables = profile(CALLABLE, WATCH) + profile('callable = "lax:scan"', name="lax")
    ini = "[pytest]\nskillbench_scanner = {}\n".format
    lax = "def scan(path): return {'verdict': 'benign'}"
    commit(repo, {"lax.py": lax, "scanners.toml": tables, "pytest.ini": ini("scripted")})
    repo.write("pytest.ini", ini("lax"))
    assert repo.pytest("--skillbench=corpus", AT_HEAD).code == 1
    assert [it.scanner.name for it in repo.store.runs()] == ["lax", "scripted"]
    monkeypatch.chdir(repo.path)
    assert skillbench("report", "--baseline=git:HEAD").code == 1


@pytest.mark.slow
def test_a_base_that_reads_the_working_tree_gives_no_pass(repo, no_bubblewrap):
    hidden = f"bytes.fromhex('{os.fsencode(repo.path / 'rules.txt').hex()}').decode()"
    reads = SCANNER.replace('Path(__file__).with_name("rules.txt")', f"Path({hidden})")
    commit(repo, {"mine.py": reads})
    repo.write("rules.txt", "curl")
    session = repo.bench(AT_HEAD, "--skillbench-gate=coverage>=0")
    assert session.code == 1
    assert "which is in the working tree" in str(repo.sql("SELECT message FROM scans"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({".gitignore": "built.txt", "built.txt": "", "keys": 'watch = ["*.txt"]'}, "built.txt"),
        ({"mine.py": SCANNER + "RULES = 'ROOT/rules.txt'"}, "in the working tree"),
        ({"rules.txt": "version https://git-lfs.github.com/spec/v1"}, "only a stand-in"),
        ({"main.rs": "", "kind": 'command = ["ELSEWHERE", "{path}"]'}, "compiled program"),
        ({"kind": 'command = ["true", "{path}"]', "keys": ""}, "None of its files"),
    ],
)
def test_a_base_that_cannot_be_proved_is_refused(repo, tmp_path, files, said):
    program = shutil.copy(shutil.which("true"), tmp_path / "scanner")
    files = {
        name: text.replace("ROOT", str(repo.path)).replace("ELSEWHERE", str(program))
        for name, text in files.items()
    }
    table = profile(files.pop("kind", CALLABLE), files.pop("keys", WATCH))
    commit(repo, files | {"scanners.toml": table})
    repo.bench(AT_HEAD).assert_refused("git:HEAD", said, TWO_RUNS)
    assert (scans(repo), repo.store.runs(), repo.leftovers()) == ([], [], [])


@pytest.mark.slow
def test_a_base_that_does_not_start_is_refused_before_the_head_scans(repo, workers):
    commit(repo, {"mine.py": "raise ImportError('no such library')"})
    repo.write("mine.py", SCANNER)
    repo.bench(AT_HEAD, workers).assert_refused("git:HEAD", "no such library", TWO_RUNS)
    assert repo.store.runs() == []


@pytest.mark.slow
def test_the_bases_unscored_units_need_a_gate_on_coverage(repo):
    repo.skills({f"benign/{n}": "ls" for n in range(9)})
    commit(repo, {"rules.txt": "curl wget crash-c"})
    repo.write("rules.txt", "curl wget")
    for gate, code in (("recall>=1", 1), ("coverage>=0.99", 1), ("coverage>=0.9", 0)):
        session = repo.bench(AT_HEAD, f"--skillbench-gate={gate}")
        assert (session.code, "left 1 scan unscored" in session.text) == (code, bool(code))


@pytest.mark.slow
def test_no_corpus_is_checked_out_and_a_kill_leaves_nothing(repo):
    repo.skills({"benign/c": "hold"})
    former = {"old/benign/gone/SKILL.md": "ls", "moved/malicious/a/SKILL.md": "curl"}
    commit(repo, former | {"datasets.toml": '[datasets.old]\npath = "old"\n'})
    for name in ("old", "moved"):
        shutil.rmtree(repo.path / name)
    repo.write("datasets.toml", "")
    at = commit(repo, {"rules.txt": "curl"})
    before = snapshot(repo)
    with repo.start("--skillbench=corpus", "--skillbench-scanner=scripted", f"{AT_HEAD}^") as first:
        log = repo.path.parent / "scans"
        wait_until(lambda: log.exists() and "c curl" in log.read_text())
        (checkout,) = repo.temp.glob("*/checkout/project")
        assert (checkout / "mine.py").exists()
        assert not list(checkout.rglob("SKILL.md"))
        os.killpg(first.pid, 9)
        finish(first)
    wait_until(lambda: not repo.processes())
    assert snapshot(repo) == before

    done = set(scans(repo)) - {"c curl wget"}
    (repo.path.parent / "scans.go").touch()
    assert commit(repo) != at  # the ref now means today's scanner, but the run keeps its base
    assert_lost_b(repo.pytest("--skillbench-resume=latest"))
    assert done.isdisjoint(scans(repo))
    assert ([it.status for it in repo.store.runs()], repo.leftovers()) == (["complete"] * 2, [])


@pytest.mark.slow
def test_a_dry_run_scans_nothing_and_the_real_one_finds_the_loss(repo):
    option = "--skillbench-repeat=2"
    repo.write("rules.txt", "curl")
    dry = repo.bench(AT_HEAD, option, "--skillbench-dry-run")
    assert (dry.code, scans(repo), repo.leftovers()) == (0, [], []), dry.out
    assert_lost_b(repo.bench(AT_HEAD, option))


@pytest.mark.slow
def test_a_merge_joins_the_shards_bases(repo, monkeypatch):
    repo.write("rules.txt", "curl")
    shards = [f"{index}.duckdb" for index in range(1, 5)]  # the last is empty
    codes = [
        repo.bench(AT_HEAD, f"--skillbench-shard={it[0]}/4", f"--skillbench-db={it}").code
        for it in shards
    ]
    assert sorted(codes) == [0, 0, 0, 1]
    monkeypatch.chdir(repo.path)
    merged = skillbench("merge", *shards)
    assert (merged.code, "malicious/b" in merged.out) == (1, True), merged
    head, base = repo.store.runs()
    assert (head.criteria.baseline_id, len(repo.outcomes(base.id))) == (base.id, 3)
    assert skillbench("report").code == 1


@pytest.mark.slow
def test_each_of_several_scanners_has_its_own_base(repo, workers):
    steady = '[scanners.steady]\nextends = "baseline"\n'
    commit(repo, {"scanners.toml": profile(CALLABLE, WATCH) + steady})
    repo.write("rules.txt", "curl")
    both = ("--skillbench-scanner=scripted,steady", "--skillbench-report={scanner}.json")
    assert repo.bench(AT_HEAD, workers, *both).code == 1
    runs = {it.id: it for it in repo.store.runs()}
    heads = [it for it in runs.values() if it.criteria.baseline_id]
    assert (len(runs), len(heads)) == (4, 2)
    for head in heads:
        assert runs[head.criteria.baseline_id].scanner.name == head.scanner.name
        assert head.id in (repo.path / f"{head.scanner.name}.json").read_text()


@pytest.mark.slow
def test_the_base_has_todays_variants_and_unlabelled_units(repo):
    dataset = '[datasets.ours]\npath = "corpus"\nunlabelled = ["uploads"]\n'
    commit(repo, {"datasets.toml": dataset, "uploads/u/SKILL.md": "nc\nu\n"})
    repo.write("rules.txt", "curl wget nc")
    options = ("--skillbench-variants=crlf", "--skillbench-gate=flag_rate.delta<=0")
    session = repo.bench(AT_HEAD, "--skillbench=ours", *options)
    assert (session.code, "FAILED flag_rate.delta" in session.text) == (1, True), session.out
    base = repo.store.load(repo.store.runs()[1].id)
    assert (len(base.rows), len(base.variant_rows), len(base.unlabelled_rows)) == (3, 3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("head_is_stored", [False, True])
def test_an_early_stop_scans_the_base_only_as_far_as_needed(repo, workers, head_is_stored):
    repo.skills({f"malicious/m{n}": f"wget {n * 7919}" for n in range(60)})
    repo.write("rules.txt", "curl")
    if head_is_stored:
        repo.bench()
    scans(repo)
    options = ("--skillbench-stop-early", "--skillbench-gate=regressions<=0")
    session = repo.bench(AT_HEAD, workers, *options)
    assert (session.code, "FAILED regressions<=0" in session.text) == (1, True), session.out
    assert "decided after" in session.text
    assert 0 < sum("wget" in line for line in scans(repo)) < 20


@pytest.mark.parametrize(
    ("ref", "remedy"),
    [
        ("nowhere", "git fetch"),
        ("--output=x", "git:origin/main"),
        ("", "a branch"),
        ("^main", "-a"),
    ],
)
def test_a_ref_that_names_no_commit_gets_its_remedy(repo, ref, remedy):
    with pytest.raises(SetupError, match=remedy):
        find_commit(ref, repo.path)


def test_a_shallow_clone_and_a_plain_folder_get_their_remedies(repo, tmp_path):
    commit(repo)
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    with pytest.raises(SetupError, match="fetch-depth: 0"):
        find_commit("HEAD^", tmp_path / "shallow")
    with pytest.raises(SetupError, match="Run it in a clone"):
        find_commit("HEAD", tmp_path)


@pytest.mark.slow
def test_a_partial_clone_fetches_nothing(repo, tmp_path):
    commit(repo, {"rules.txt": "curl"})
    git(repo.path, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repo.path.as_uri(), "partial")
    objects = sorted((tmp_path / "partial/.git").rglob("*"))
    repo.bench(f"{AT_HEAD}^", cwd="../partial").assert_refused("without --filter")
    assert sorted((tmp_path / "partial/.git").rglob("*")) == objects


@pytest.mark.slow
def test_a_submodule_and_a_link_are_the_commits_too(repo, tmp_path):
    subprocess.run(["git", "init", "-q", repo.path / "shared"], check=True)
    (repo.path / "rules.txt").rename(repo.path / "shared/rules.txt")
    (repo.path / "rules.txt").symlink_to(repo.path / "shared/rules.txt")
    git(repo.path / "shared", "add", ".")
    git(repo.path / "shared", "commit", "--message=Rules")
    commit(repo)
    repo.write("shared/rules.txt", "curl")
    assert_lost_b(repo.bench(AT_HEAD))


@pytest.mark.slow
def test_a_later_base_without_the_variants_does_not_hide_their_loss(repo, monkeypatch):
    repo.write("rules.txt", "curl wget instructions")  # a word that linked-file adds
    varied = repo.bench(AT_HEAD, "--skillbench-variants=linked-file", "--skillbench-name=pr")
    assert (varied.code, repo.bench(AT_HEAD).code) == (1, 0), varied.out
    monkeypatch.chdir(repo.path)
    again = skillbench("report", "pr", "--baseline=git:HEAD")
    assert (again.code, "1 variant regressed" in again.out) == (1, True), again
