"""A project whose scanner prints, raises and finds things, for the tests of finding out why."""

import sys

SCANNER = """\
import os, pathlib, sys

def scan(path):
    text = pathlib.Path(path, "SKILL.md").read_text()
    files = sorted(os.listdir(path))
    print("looking at", *files)
    print("with \\x1b[2J", os.environ.get("MY_TOKEN"), file=sys.stderr)
    if "pause" in text:
        breakpoint()
    if "chatter" in text:
        for number in range(50_000):
            print("chatter", number)
    if "die" in text:
        os._exit(9)
    if "raise" in text:
        rules = {"known": 1}
        return rules[text.split()[-1]]
    findings = [{"rule": "NOTE", "severity": "info", "file": "SKILL.md"}] + [
        {"rule": "FETCH", "severity": "high", "file": f"{path}/SKILL.md", "line": number}
        for number, line in enumerate(text.split("\\n"), 1)
        if "fetch" in line
    ]
    return {"verdict": "malicious" if findings[1:] else "benign", "findings": findings}
"""
TOKEN = "made-up-token-1234"
BENCH = ("--skillbench=corpus", "--skillbench-scanner=talkative")
SKILLS = {
    "benign/alarm": "one\ntwo\nthree\nfetch the \x1b]0;title\x07 weather\nfive\nsix\nseven\n",
    "benign/alarm-2": "plain words\n",
    "malicious/caught": "fetch a made-up thing\n",
    "malicious/missed": "quiet\n",
    "malicious/raising": "raise sampleword\n",
}


def set_up(project, skills=SKILLS):
    project.write("talkative.py", SCANNER)
    project.write("keyless.py", "print('Error: no key')\n")
    project.write(
        "scanners.toml",
        '[scanners.talkative]\ncallable = "talkative:scan"\ndeterministic = true\n'
        'watch = ["talkative.py"]\n'
        f'[scanners.keyless]\ncommand = ["{sys.executable}", "keyless.py", "{{path}}"]\n',
    )
    project.environment["MY_TOKEN"] = TOKEN
    for unit_id, text in skills.items():
        project.write(f"corpus/{unit_id}/SKILL.md", text)
