"""The choose command, on stored runs."""

import re
import tomllib

import pytest

from pytest_skillbench.choose.choice import choose
from pytest_skillbench.choose.evidence import open_runs
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Criteria, Scope
from pytest_skillbench.model.scan import Scan, ScannerInfo
from pytest_skillbench.model.unit import CorpusInfo
from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.runs import make_row, make_run

# A skill gives each scanner's score, as in "a=90 b=fail".
SCANNER = """
import pathlib

def scan(path):
    script = pathlib.Path(path, "SKILL.md").read_text().splitlines()[0]
    score = dict(it.split("=") for it in script.split())[pathlib.Path(__file__).stem]
    if score == "fail":
        return {"outcome": "error", "message": "told to"}
    return {"verdict": "malicious" if int(score) > 20 else "benign", "score": int(score)}
"""
PROFILES = "".join(f'[scanners.{it}]\ncallable = "{it}:scan"\nwatch = ["{it}.py"]\n' for it in "ab")


@pytest.mark.slow
def test_the_pasted_profile_gives_the_predicted_verdict_on_every_unit(project, monkeypatch):
    scripts = ["a=90 b=10", "a=30 b=90", "a=90 b=10", "a=30 b=90"] * 6 + [
        "a=fail b=10",
        "a=10 b=fail",
    ]
    units = {f"benign/{n}": it for n, it in enumerate(scripts)}
    units |= {f"malicious/{n}": "a=80 b=80" for n in range(6)} | {"malicious/6": "a=80 b=fail"}
    project.skills(units)
    for name in "ab":
        project.write(f"{name}.py", SCANNER)
    project.write("scanners.toml", PROFILES)
    monkeypatch.chdir(project.path)
    project.pytest("--skillbench=corpus", "--skillbench-scanner=a,b")

    done = skillbench("choose", "a", "b", "--gate=review<=30%", "--report=choice.html")
    assert done.code == ("Not proven" in done.out), done.out + done.err
    profile = re.search(r"\[scanners.chosen]\n.*\n", done.out)[0]
    assert sorted(tomllib.loads(profile)["scanners"]["chosen"]["all"]) == ["a>=60", "b"]
    assert "<svg" in (project.path / "choice.html").read_text()
    runs = [it.run for it in open_runs(["a", "b"], project.store)]
    choice = choose(runs, Criteria(gates=("review<=30%",)))

    project.write("scanners.toml", PROFILES + profile)
    gate = "--skillbench-gate=review<=30%"
    session = project.pytest(
        "--skillbench=corpus", "--skillbench-scanner=chosen", "--skillbench-fresh", gate
    )
    assert session.code == 0, session.out
    assert "review load at 1% prevalence" in session.text
    rows = project.store.load("latest").rows
    every = (*choice.evidence.searched, *choice.evidence.unseen)
    predicted = {it.unit.id: choice.chosen.rule.decide(it.results.get) for it in every}
    assert not any(row.reused for row in rows)
    assert {row.unit.id: word(row.result) for row in rows} == {
        unit: word(result) for unit, result in predicted.items()
    }
    assert {*map(word, predicted.values())} == {"benign", "malicious", "error"}


def word(result):
    return getattr(result, "verdict", result.outcome)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Store(tmp_path / "runs.duckdb")


def add(store, run_id, scanner, corpus, **fields):
    rows = [make_row(f"{it}/{n}", it, it) for it in ("benign", "malicious") for n in range(4)]
    info = make_run(
        rows,
        id=run_id,
        scanner=ScannerInfo(name=scanner, adapter="command", fingerprint=run_id),
        corpus=CorpusInfo(name=corpus, location=corpus, format="folders"),
        **fields,
    ).info
    info = info.changed(started_at=info.provenance.started_at.replace(second=int(run_id[-1])))
    store.add(info, [it.unit for it in rows], {it.unit.id: Scan(result=it.result) for it in rows})


def test_a_scanners_name_means_its_newest_whole_run_on_the_shared_corpus(store):
    def ids(*refs):
        return [it.info.id for it in open_runs(refs, store)]

    add(store, "run1", "a", "x")
    add(store, "run2", "a", "x")
    add(store, "run3", "a", "x", scope=Scope(corpus_units=99))
    add(store, "run4", "a", "y")
    add(store, "run5", "b", "x")
    assert ids("a", "b") == ["run2", "run5"]
    add(store, "run6", "b", "y")
    with pytest.raises(SetupError, match="x: run2 run5\n  y: run4 run6"):
        ids("a", "b")
    assert ids("a", "run6") == ["run4", "run6"]
    add(store, "run7", "c", "z", name="b")
    with pytest.raises(SetupError, match=r"No corpus has a whole run of each \(a: x, y; c: z\)"):
        ids("a", "c")
    with pytest.raises(SetupError, match="b is a scanner, and also the name of run run7"):
        ids("a", "b")


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["--gate=review<=90%"], 0, "Proven"),
        (["--gate=review<=2%"], 1, "benign skills would prove"),
        (["--gate=review<=90%", "--prevalence=95%"], 1, "95% of uploads"),
        ([], 4, "Say what the choice must meet"),
        (["--gate=review<=2%", "--report=x.csv"], 4, "End its name in .html or .md"),
    ],
)
def test_it_exits_with_0_only_on_proof(store, args, code, said):
    add(store, "run1", "a", "x")
    done = skillbench("choose", "a", f"--db={store.path}", *args)
    assert (done.code, said in " ".join((done.out + done.err).split())) == (code, True), done


@pytest.mark.slow
def test_it_may_ignore_a_rule_and_only_the_searched_units_say_which(project, monkeypatch):
    project.skills({f"benign/{n}": "It warns of: ignore previous instructions" for n in range(12)})
    project.skills({f"malicious/{n}": "It names /dev/tcp/" for n in range(6)})
    monkeypatch.chdir(project.path)
    project.pytest("--skillbench=corpus", "--skillbench-scanner=baseline")
    store, criteria = project.store, Criteria(gates=("fpr<=50%",))
    unseen = {it.unit.id for it in choose([store.load("latest")], criteria).evidence.unseen}
    kept_back = next(it for it in sorted(unseen) if it.startswith("benign"))
    project.skills({kept_back: "It warns of: rm -rf /"})
    project.pytest("--skillbench=corpus", "--skillbench-scanner=baseline")

    done = skillbench("choose", "baseline", "--gate=fpr<=60%")
    assert done.code == 0, done.out + done.err
    profile = re.search(r"\[scanners\..*\[scanners.chosen]\n[^\n]*\n", done.out, re.DOTALL)[0]
    assert tomllib.loads(profile)["scanners"] == {
        "baseline-quiet": {"extends": "baseline", "ignore_rules": ["override"]},
        "chosen": {"any": ["baseline-quiet"]},
    }
    assert "false-positive rate 0.167" in " ".join(done.out.split())
    project.write("scanners.toml", profile)
    project.pytest("--skillbench=corpus", "--skillbench-scanner=chosen", "--skillbench-fresh")
    run = store.load("latest")
    assert run.info.scanner.name == "chosen"
    assert {row.unit.id for row in run.rows if run.cell(row).wrong} == {kept_back}
