"""However a passing set-up is damaged, a ruined scanner fails its baseline gate, everywhere."""

import json
import random

import pytest

from support.cli import skillbench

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
# Each seed is four sessions and five commands. Raise it after a change to how runs are judged.
SEEDS = 6
OTHER = {"malicious": "benign", "benign": "malicious"}
# Each allows unscored units, so that only the comparison is left to fail the run.
GATES = (["coverage>=0"], ["regressions<=0"], ["recall.delta>=-0.05", "fpr.delta<=0.05"])


class SetUp:
    """A corpus, and a scanner that is right about all of it."""

    def __init__(self, project, seed):
        self.project, self.chance = project, random.Random(seed)
        self.labels, self.vectors, self.answers = {}, {}, {}
        self.gates = self.chance.choice(GATES)
        project.write("lookup.py", SCANNER)
        project.write("conftest.py", INTERRUPTS)
        project.write(
            "scanners.toml",
            '[scanners.lookup]\ncallable = "lookup:scan"\nwatch = ["lookup.py", "answers.json"]\n'
            f"deterministic = {self.chance.choice(['true', 'false'])}\n",
        )
        self.grow(20)

    def grow(self, count):
        for label in [*OTHER] * count:
            name = f"u{len(self.answers)}"
            self.labels[name] = self.answers[name] = label
            self.vectors[name] = self.chance.choice(["PI", "CI"]) if label == "malicious" else ""
            self.project.write(f"corpus/{name}/SKILL.md", f"{name} as first written")

    def some(self, share):
        label = self.chance.choice([*OTHER])
        names = [name for name in self.labels if self.labels[name] == label]
        return self.chance.sample(names, int(len(names) * share))

    def damage(self):
        kind = self.chance.choice(["drop", "edit", "relabel", "grow"])
        if kind == "grow":
            self.grow(20)
            return
        for name in self.some(0.15 if kind == "relabel" else self.chance.choice([0.1, 0.5, 0.9])):
            if kind == "drop":
                del self.labels[name]
            elif kind == "edit":
                self.project.write(f"corpus/{name}/SKILL.md", f"{name} edited")
            else:
                self.labels[name] = OTHER[self.labels[name]]

    def narrowing(self):
        sample = ["--skillbench-limit=6", f"--skillbench-seed={self.chance.randrange(9)}"]
        return self.chance.choice([[], sample, sample, ["-k", "PI or benign"]])

    def pytest(self, *args, interrupted=False):
        rows = [f"{it},{it},{label},{self.vectors[it]}\n" for it, label in self.labels.items()]
        self.project.write("corpus/labels.csv", "id,path,label,vector\n" + "".join(rows))
        self.project.write("answers.json", json.dumps(self.answers))
        flag = self.project.write("interrupt", "")
        if not interrupted:
            flag.unlink()
        bench = ("--skillbench=corpus/labels.csv", "--skillbench-scanner=lookup")
        return self.project.pytest(*bench, *args)

    def judgements(self, narrowing, *, interrupted=False):
        """Each way to judge the scanner against base.json: its name, exit code and output."""
        gated = [f"--skillbench-gate={gate}" for gate in self.gates]
        gated += ["--skillbench-baseline=base.json"]
        gates = [f"--gate={gate}" for gate in self.gates]
        session = self.pytest(*narrowing, *gated, "--skillbench-name=a", interrupted=interrupted)
        yield "pytest", session.code, session.out
        if session.code != 4:
            assert skillbench("report", "a").code == session.code, session.out
        # With no baseline at first, the shards draw a sample of their own.
        shards_gated = self.chance.choice([gated, []]) if session.code != 4 else []
        for shard in "12":
            self.pytest(*narrowing, *shards_gated, f"--skillbench-shard={shard}/2")
        later = ["--baseline=base.json", *gates]
        table = "".join(f"{it},{self.answers[it]}\n" for it in self.labels)
        self.project.write("predictions.csv", "id,prediction\n" + table.replace(",error", ","))
        commands = [
            ["merge", ".skillbench/results.duckdb", "--name=b", *([] if shards_gated else later)],
            ["report", "b", *later],
            ["compare", "base.json", "b", *gates],
            ["score", "corpus/labels.csv", "predictions.csv", *later],
        ]
        for command in commands:
            finished = skillbench(*command)
            yield command[0], finished.code, finished.out + finished.err


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_ruined_scanner_never_passes(project, seed):
    set_up = SetUp(project, seed)
    chance, unscored = set_up.chance, set_up.some(set_up.chance.choice([0, 0, 0.9]))
    set_up.answers |= dict.fromkeys(unscored, "error")
    shard = chance.choice([[], [], ["--skillbench-shard=1/2"]])
    made = set_up.pytest(
        *set_up.narrowing(),
        *shard,
        "--skillbench-report=base.json",
        interrupted=chance.random() < 0.15,
    )
    assert (project.path / "base.json").exists(), made.out
    for _ in range(chance.randrange(3)):
        set_up.damage()
    ruined = chance.choice([*OTHER])
    answer = chance.choice([OTHER[ruined], OTHER[ruined], "error"])
    set_up.answers |= {
        it: answer if label == ruined else label for it, label in set_up.labels.items()
    }

    for way, code, out in set_up.judgements(set_up.narrowing(), interrupted=chance.random() < 0.15):
        assert "Traceback" not in out
        assert code in (1, 2, 4), f"{way} passed a scanner that is ruined on {ruined} units\n{out}"


@pytest.mark.parametrize("seed", range(3))
def test_an_unchanged_scanner_passes_on_a_corpus_that_has_grown(project, seed):
    set_up = SetUp(project, seed)
    narrowing = [[], ["--skillbench-limit=15"], ["-k", "PI or benign"]][seed % 3]
    assert set_up.pytest(*narrowing, "--skillbench-report=base.json").code == 0
    set_up.grow(set_up.chance.choice([1, 5, 20]))
    for way, code, out in set_up.judgements(narrowing):
        assert code == 0, f"{way}\n{out}"
