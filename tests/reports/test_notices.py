"""An ordinary run says when its results look like those of a wrong profile."""

import sys

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.reports.notices import profile_hints
from support.runs import make_row, make_run

SCANNER = """
import json, pathlib, sys
score = int(pathlib.Path(sys.argv[1], "SKILL.md").read_text().split()[0])
print(json.dumps({"verdict": "malicious" if score < 50 else "benign", "score": score}))
sys.exit(score == 0)
"""
PROFILE = f"""
[scanners.mine]
command = ["{sys.executable}", "-S", "scan.py", "{{path}}"]
watch = ["scan.py"]
"""


def test_the_hints_name_the_keys_that_mend_a_profile_and_then_go(project):
    def run(keys, *options):
        project.write("scanners.toml", PROFILE + keys)
        session = project.pytest("--skillbench=corpus", "--skillbench-scanner=mine", *options)
        return " ".join(session.text.split())

    project.write("scan.py", SCANNER)
    project.skills({f"malicious/m{score}": score for score in (0, 10, 20, 30, 40)})
    project.skills({f"benign/b{score}": score for score in (70, 80, 90, 100)})
    wrong = run("")
    assert "ROC area is 0.00, and chance gives 0.5" in wrong
    assert 'add score_direction = "higher_is_safer"' in wrong
    assert "add 1 to exit_codes in its profile, as in exit_codes = [0, 1]" in wrong
    # Two scans are too few for the area to tell, but their scores fall as their verdicts rise.
    assert "wrong way" in run("", "-k", "m10 or b70")

    keys = 'exit_codes = [0, 1]\nscore_direction = "higher_is_safer"\n'
    assert "give the threshold as -20" in run(keys, "--skillbench-threshold=20")
    right = run(keys, "--skillbench-threshold=-20", "-v")
    assert "ROC area 1.000" in right
    assert "caught (TP) 3 missed (FN) 2 false alarms (FP) 0" in right
    assert not any(hint in right for hint in ("wrong way", "exit_codes", "give the threshold"))


@pytest.mark.parametrize(
    ("malicious", "benign", "is_hinted"),
    [(range(8), range(4, 12), True), (range(8), range(1, 9), False), ([1], [2], False)],
)
def test_an_area_below_a_half_is_hinted_only_beyond_chance(malicious, benign, is_hinted):
    rows = [
        make_row(f"{label}/{score}", label, "benign", score=score)
        for label, scores in (("malicious", malicious), ("benign", benign))
        for score in scores
    ]
    assessment = assess(make_run(rows))
    assert assessment.curves.roc_auc < 0.5
    assert bool(profile_hints(assessment)) is is_hinted
