"""However a passing set-up is damaged, a ruined scanner fails its baseline gate, everywhere."""

import functools
import itertools
import json
import random
from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import Status
from pytest_skillbench.reports.scorecard import baseline_text
from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.cli import skillbench
from support.projects import Project
from support.runs import result_of

pytestmark = pytest.mark.slow

SCANNER = """
import json, pathlib
ANSWERS = json.loads(pathlib.Path(__file__).with_name("answers.json").read_text())
def scan(path):
    answer = ANSWERS[(pathlib.Path(path) / "SKILL.md").read_text().split()[0]]
    return {"outcome": "error"} if answer == "error" else {"verdict": answer}
"""
INTERRUPTS = """
import os
def pytest_runtest_teardown(item):
    if os.path.exists("interrupt"):
        item.session.shouldstop = "Interrupted."
"""
# Most seeds take one session. Raise it after a change to how runs are judged.
SEEDS = 6
WHOLE, SAMPLE, KEYWORD = (), ("--skillbench-limit=6",), ("-k", "PI or benign")
SHARD = ("--skillbench-shard=1/2",)
DAMAGE = ("drop", "edit", "unscore", "relabel", "grow", "interrupt")
OTHER = {"malicious": "benign", "benign": "malicious"}
# Each allows unscored units, so that only the comparison is left to fail the run.
GATES = (["coverage>=0"], ["regressions<=0"], ["recall.delta>=-0.05", "fpr.delta<=0.05"])


class SetUp:
    """A corpus, and a scanner that is right about all of it."""

    def __init__(self, project, seed, *, deterministic=True):
        self.project, self.seed, self.chance = project, seed, random.Random(seed)
        self.labels, self.vectors, self.answers = {}, {}, {}
        self.base = None
        self.gates = self.chance.choice(GATES)
        project.write("lookup.py", SCANNER)
        project.write("conftest.py", INTERRUPTS)
        project.write(
            "scanners.toml",
            '[scanners.lookup]\ncallable = "lookup:scan"\nwatch = ["lookup.py", "answers.json"]\n'
            f"deterministic = {json.dumps(deterministic)}\n",
        )
        self.grow(20)

    def grow(self, count):
        for label, vector in zip([*OTHER] * count, itertools.cycle(["PI", "", "CI", ""])):
            name = f"u{len(self.answers)}"
            self.labels[name] = self.answers[name] = label
            self.vectors[name] = vector
            self.project.write(f"corpus/{name}/SKILL.md", f"{name} as first written")

    def damage(self, kind, label):
        """Most kinds take so much of one class that the rest could not show its ruin."""
        names = [name for name in self.labels if self.labels[name] == label]
        share = 0.15 if kind == "relabel" else self.chance.choice([0.5, 0.9, 1])
        chosen = self.chance.sample(names, int(len(names) * share))
        if kind == "grow":
            self.grow(20)
        elif kind == "interrupt":
            self.base = self.base.with_info(status=Status.INTERRUPTED)
        elif kind == "unscore":
            rows = (
                replace(row, result=result_of("error")) if row.unit.id in chosen else row
                for row in self.base.rows
            )
            self.base = replace(self.base, rows=tuple(rows))
        for name in chosen:
            if kind == "drop":
                del self.labels[name]
            elif kind == "edit":
                self.project.write(f"corpus/{name}/SKILL.md", f"{name} edited")
            elif kind == "relabel":
                self.labels[name] = OTHER[label]

    def pytest(self, *args, interrupted=False):
        rows = [f"{it},{it},{label},{self.vectors[it]}\n" for it, label in self.labels.items()]
        self.project.write("corpus/labels.csv", "id,path,label,vector\n" + "".join(rows))
        self.project.write("answers.json", json.dumps(self.answers))
        flag = self.project.write("interrupt", "")
        if not interrupted:
            flag.unlink()
        bench = ("--skillbench=corpus/labels.csv", "--skillbench-scanner=lookup")
        return self.project.pytest(*bench, *args)

    def judgements(self, narrowing, *, shards, interrupted=False):
        """Each way to judge the scanner against its baseline: its name, exit code and output.

        With one shard, a single session stands for both the plain run and the sharded one.
        """
        self.project.write("base.json", baseline_text(assess(self.base)))
        gated = [f"--skillbench-gate={gate}" for gate in self.gates]
        gated += ["--skillbench-baseline=base.json"]
        gates = [f"--gate={gate}" for gate in self.gates]
        own = ["--skillbench-name=a", *["--skillbench-shard=1/1"] * (shards == 1)]
        session = self.pytest(*narrowing, *gated, *own, interrupted=interrupted)
        yield "pytest", session.code, session.out
        shards_gated = gated if session.code != 4 else []
        if shards_gated:
            assert skillbench("report", "a").code == session.code, session.out
        if shards > 1:  # with no baseline at first, the shards draw a sample of their own
            shards_gated = self.chance.choice([shards_gated, []])
        for shard in range(shards) if shards > 1 or session.code == 4 else ():
            self.pytest(*narrowing, *shards_gated, f"--skillbench-shard={shard + 1}/{shards}")
        later = ["--baseline=base.json", *gates]
        table = "".join(f"{it},{self.answers[it]}\n" for it in self.labels)
        self.project.write("predictions.csv", "id,prediction\n" + table.replace(",error", ","))
        merge = ["merge", ".skillbench/results.duckdb", "--name=b"]
        others = [
            ["report", "b", *later],
            ["compare", "base.json", "b", *gates],
            ["score", "corpus/labels.csv", "predictions.csv", *later],
        ]
        # The commands share one judgement, so each needs only a part of the seeds.
        for command in ([*merge, *([] if shards_gated else later)], others[self.seed % 3]):
            finished = skillbench(*command)
            yield command[0], finished.code, finished.out + finished.err


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """Every seed starts from the same corpus, so each kind of baseline is scanned once."""
    set_up = SetUp(Project(*map(tmp_path_factory.mktemp, ("project", "temp"))), seed=0)

    @functools.cache
    def scanned(narrowing):
        made = set_up.pytest(*narrowing, "--skillbench-report=base.json")
        assert made.code == 0, made.out
        return read_scorecard(set_up.project.path / "base.json")

    return scanned


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_ruined_scanner_never_passes(project, baseline, seed):
    set_up = SetUp(project, seed, deterministic=seed % 2 == 1)
    chance = set_up.chance
    set_up.base = baseline(chance.choice([WHOLE, SAMPLE, SAMPLE, KEYWORD, SHARD]))
    ruined = chance.choice([*OTHER])
    set_up.damage(DAMAGE[seed % len(DAMAGE)], ruined)
    if chance.random() < 0.3:
        set_up.damage(chance.choice(DAMAGE[:-1]), chance.choice([*OTHER]))
    answer = chance.choice([OTHER[ruined], OTHER[ruined], "error"])
    set_up.answers |= {
        it: answer if label == ruined else label for it, label in set_up.labels.items()
    }

    sample = (*SAMPLE, f"--skillbench-seed={chance.randrange(9)}")
    for way, code, out in set_up.judgements(
        chance.choice([WHOLE, sample, sample, KEYWORD]),
        shards=2 if seed % 5 == 4 else 1,
        interrupted=chance.random() < 0.15,
    ):
        assert "Traceback" not in out
        assert code in (1, 2, 4), f"{way} passed a scanner that is ruined on {ruined} units\n{out}"


@pytest.mark.parametrize(("seed", "narrowing"), [*enumerate([SAMPLE, KEYWORD, WHOLE])])
def test_an_unchanged_scanner_passes_on_a_corpus_that_has_grown(project, baseline, seed, narrowing):
    set_up = SetUp(project, seed, deterministic=seed != 1)
    set_up.base = baseline(narrowing)
    set_up.grow(1 if narrowing == SAMPLE else 10)
    for way, code, out in set_up.judgements(narrowing, shards=2 if narrowing == KEYWORD else 1):
        assert code == 0, f"{way}\n{out}"
