"""Ways in which a worse scanner could get past its baseline, through real sessions."""

import json
import shutil

import pytest

from support.cli import skillbench

BENCH = ("--skillbench=labels.csv", "--skillbench-scanner=mine")
GATED = "--skillbench-baseline=b.json"
UPDATE = (GATED, "--skillbench-update-baseline")
ADVANCE = (GATED, "--skillbench-report=b.json")
SCANNER = """
import json, pathlib
HERE = pathlib.Path(__file__).parent
def scan(path):
    name = pathlib.Path(path, "SKILL.md").read_text().split()[0]
    said = json.loads((HERE / "said.json").read_text()).get(name)
    seen = HERE / "seen" / name
    seen.parent.mkdir(exist_ok=True)
    with seen.open("a") as file:
        file.write(".")
    if isinstance(said, list):  # one answer after another
        said = said[min(seen.stat().st_size, len(said)) - 1]
    verdict, *rules = (said or ("malicious" if name[0] == "m" else "benign")).split()
    if verdict == "crash":
        raise RuntimeError
    score = {"malicious": 90, "suspicious": 55, "benign": 10}[verdict]
    return {"verdict": verdict, "score": score, "findings": [{"rule": it} for it in rules]}
"""
PROFILE = '[scanners.mine]\ncallable = "mine:scan"\nwatch = ["mine.py", "said.json"]\n'


class Bench:
    """Ten malicious and ten benign units, and a scanner that is right unless told otherwise."""

    def __init__(self, project):
        self.project, self.labels = project, {}
        project.write("mine.py", SCANNER)
        project.write("scanners.toml", PROFILE)
        self.say()
        self.label(**{f"{it[0]}{n}": it for it in ("malicious", "benign") for n in range(10)})

    def label(self, **labels):
        self.labels |= labels
        for name in labels:
            self.project.write(f"skills/{name}/SKILL.md", f"{name}\n")
        rows = (f"{name},{it},skills/{name}\n" for name, it in self.labels.items() if it)
        self.project.write("labels.csv", "id,label,path\n" + "".join(rows))

    def say(self, **answers):
        self.project.write("said.json", json.dumps(answers))
        shutil.rmtree(self.project.path / "seen", ignore_errors=True)

    def run(self, *args):
        return self.project.pytest(*BENCH, *args)

    @property
    def file(self):
        return (self.project.path / "b.json").read_text()


@pytest.fixture
def bench(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return Bench(project)


@pytest.fixture
def gated(bench):
    assert bench.run(*UPDATE).code == 0
    return bench


def assert_fails(session, *phrases):
    assert session.code == 1, session.out
    assert [it for it in phrases if it not in session.text] == [], session.out


def test_a_part_of_the_corpus_does_not_replace_the_file(gated):
    kept = gated.file
    session = gated.run(*ADVANCE, "-k", "m0 or b0")
    assert (session.code, gated.file) == (0, kept)
    assert "Kept b.json as it was: the run leaves out 18 units" in session.text
    # Nor where the command does not know it for a baseline.
    assert (skillbench("report", "--report=b.json").code, gated.file) == (0, kept)
    assert skillbench("report", "--baseline=b.json", "--update-baseline").code == 1
    assert gated.file == kept


def test_only_a_better_or_equal_run_moves_the_file_until_a_loss_is_accepted(gated):
    kept = gated.file
    gated.say(**{f"m{n}": "benign" for n in range(3)})
    assert_fails(gated.run(*ADVANCE), "worse")
    assert gated.run(*ADVANCE, "--skillbench-gate=regressions<=3").code == 0
    gated.project.write("scanners.toml", PROFILE + "deterministic = false\n")
    noisy = gated.run(*ADVANCE)
    assert (noisy.code, "the run is inconclusive" in noisy.text, gated.file) == (0, True, kept)
    assert skillbench("report", "--update-baseline").code == 0
    assert json.loads(gated.file)["confusion"]["tp"] == 7


@pytest.mark.slow
def test_a_crash_during_an_update_leaves_no_unit_unguarded(bench):
    bench.say(m0="crash", m1="crash")
    assert_fails(bench.run(*UPDATE), "Did not write b.json: the run left 2 scans unscored")
    assert bench.run(*UPDATE, "--skillbench-gate=coverage>=0.8").code == 0
    bench.say(m0="benign")
    assert_fails(bench.run(GATED), "1 unit is wrong, with no verdict in the baseline (m0)")
    kept = bench.file
    bench.say(m2="crash")
    assert_fails(bench.run(*UPDATE, "--skillbench-gate=coverage>=0.8"), "no verdict on 1 unit (m2)")
    assert bench.file == kept


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("-k", "malicious", "--skillbench-gate=paired>=0.1")])
def test_a_new_label_does_not_hide_a_loss(gated, options):
    gated.say(m0="benign", m1="benign")
    gated.label(m0="benign", m1="benign")
    session = gated.run(GATED, *options)
    assert_fails(session, "2 units are relabelled or excluded (m0, m1)")
    assert "fixed 2 units" not in session.text


def test_nor_does_moving_a_unit_to_another_label_folder(project):
    project.skills({f"malicious/m{n}": "malicious" for n in range(5)})
    project.skills({"malicious/hard": "benign", "benign/a": "benign"})
    project.bench(*UPDATE)
    (project.path / "corpus/malicious/hard").rename(project.path / "corpus/benign/hard")
    session = project.bench(GATED, "--skillbench-gate=paired>=0.5")
    assert_fails(session, "relabelled or excluded (malicious/hard)")


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--skillbench-limit=2",)])
def test_a_new_unit_must_be_right(bench, options):
    bench.run(*UPDATE, *options)
    bench.label(b10="benign", m10="malicious")
    assert bench.run(GATED, *options).code == 0
    bench.say(b10="malicious", m10="crash")
    session = bench.run(GATED, "--skillbench-gate=regressions<=0", *options)
    assert_fails(session, "2 units are new, and wrong or unscored (b10, m10)")


@pytest.mark.slow
def test_an_edited_unit_must_be_right_unless_it_was_wrong(bench):
    bench.say(m0="benign")
    bench.run(*UPDATE)
    for name in ("m0", "m1"):
        (bench.project.path / f"skills/{name}/SKILL.md").chmod(0o755)
    assert bench.run(GATED).code == 0
    bench.say(m0="benign", m1="benign")
    assert_fails(bench.run(GATED), "1 unit is edited, and now wrong or unscored (m1)")


@pytest.mark.slow
def test_a_right_unit_may_go_only_if_it_is_unselected_or_a_gate_allows_it(gated):
    kept = gated.file
    gated.label(m0=None)
    assert_fails(gated.run(GATED), "1 unit is right in the baseline, and gone (m0)")
    assert gated.run(GATED, "-k", "benign").code == 0
    assert (gated.run(*ADVANCE, "--skillbench-gate=paired>=0.9").code, gated.file) == (0, kept)


@pytest.mark.slow
def test_neither_a_higher_threshold_nor_a_new_name_escapes_the_baseline(bench):
    bench.say(m0="suspicious")
    bench.run(*UPDATE, "--skillbench-threshold=50")
    assert_fails(bench.run(GATED, "--skillbench-threshold=60"), "worse")
    bench.project.write("scanners.toml", PROFILE.replace("scanners.mine", "scanners.renamed"))
    assert_fails(bench.run(GATED, "--skillbench-scanner=renamed"), "worse")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["main", "latest"])
def test_a_stored_baselines_name_moves_only_as_a_file_would(bench, name):
    options = (f"--skillbench-baseline={name}", "--skillbench-name=main")
    bench.run(options[1])
    assert bench.run(*options, "-k", "m0 or b0").code == 0
    bench.say(m5="benign")
    assert [bench.run(*options).code for _ in range(2)] == [1, 1]


def test_a_run_is_not_compared_with_itself(gated):
    for base in ("latest", "b.json"):
        refused = skillbench("compare", base, "latest")
        assert (refused.code, "itself" in refused.err) == (4, True)


@pytest.mark.slow
def test_a_regression_that_does_not_repeat_names_the_key(gated):
    gated.say(m0=["benign", "malicious"], m1="benign")
    assert_fails(gated.run(GATED), "regression of m0 did not repeat", "deterministic = false")


@pytest.mark.slow
@pytest.mark.parametrize(("later", "code"), [("malicious NEW", 1), ("benign", 0)])
def test_a_noisy_scanners_new_rule_is_no_noise_if_it_fires_again(bench, workers, later, code):
    bench.project.write("scanners.toml", PROFILE + "deterministic = false\n")
    bench.run(*UPDATE)
    bench.say(b0=["malicious NEW", later])
    session = bench.run(GATED, workers)
    assert session.code == skillbench("report").code == code, session.out
    assert ("same change of rules on b0" if code else "rules changed on b0") in session.text
    scans = (bench.project.path / "seen/b0").read_text()
    assert bench.run(GATED).code == code
    assert (bench.project.path / "seen/b0").read_text() == scans


def test_score_obeys_the_ini_file(bench):
    def score(name, verdict, *options):
        rows = (f"{it},{verdict if it[0] == 'm' else 'benign'}\n" for it in bench.labels)
        bench.project.write(name, "id,verdict\n" + "".join(rows))
        return skillbench("score", "labels.csv", name, *options).code

    assert score("old.csv", "malicious", "--report=b.json") == 0
    for keys, code in (
        ("skillbench_min_recall = 0.9", 1),
        ("addopts = --skillbench-gate=recall>=0.9", 1),
        ("skillbench_gates = recall>=0.9\nskillbench_positive = suspicious", 0),
        ("skillbench_strict = true", 1),
        ("skillbench_baseline = b.json", 1),
    ):
        bench.project.write("pytest.ini", f"[pytest]\n{keys}\n")
        assert score("new.csv", "suspicious") == code, keys
    assert score("new.csv", "suspicious", "--baseline=") == 0


@pytest.mark.slow
def test_no_output_replaces_an_input(bench):
    project = bench.project
    project.write("scanners.toml", PROFILE.replace('"said.json"', '"said.json", "rules"'))
    project.write("rules/prompt.md", "Be careful.")
    project.write("scores.csv", "id,verdict\nm0,benign\n")
    bench.run(*(f"--skillbench-report={name}" for name in ("report.md", "card.json", "old.json")))
    assert bench.run("--skillbench-report=report.md", "--skillbench-report=card.json").code == 0
    assert [skillbench("export", "latest", "--rows=rows.csv").code for _ in range(2)] == [0, 0]
    for name in ("said.json", "rules/prompt.md", "skills/m0/SKILL.md"):
        bench.run(f"--skillbench-report={name}").assert_refused("Will not write over")
    for words in (
        ("export", "latest", "--rows=labels.csv"),
        ("export", "latest", "--predictions=mine.py"),
        ("export", "latest", "--confusion=pytest.ini"),
        ("report", "--report=said.json"),
        ("trend", "--report=rules/prompt.md"),
        ("audit", "labels.csv", "--report=skills/m0/SKILL.md"),
        ("score", "labels.csv", "scores.csv", "--report=skills/m0/SKILL.md"),
        ("compare", "latest", "old.json", "--report=old.json"),
    ):
        refused = skillbench(*words)
        assert (refused.code, "Will not write over" in refused.err) == (4, True), words
