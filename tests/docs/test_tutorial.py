"""Follows the tutorial from an empty folder, and holds each command to the output on the page."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from support.cli import skillbench

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def run(command, project):
    program, *args = shlex.split(command)
    if program == "pytest":
        session = project.pytest(*args)
        return session.code, session.out
    if program == "skillbench":
        finished = skillbench(*args)
        return finished.code, finished.out + finished.err
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def assert_printed(shown, out):
    """The pieces between ``...`` come in order. White space depends on the terminal's width."""
    rest = " ".join(out.split())
    for piece in filter(None, (" ".join(it.split()) for it in shown.split("..."))):
        assert piece in rest, f"{piece}\n\n{out}"
        rest = rest.partition(piece)[2]


def test_each_step_prints_what_the_page_shows(project, monkeypatch):
    for file in project.path.iterdir():
        file.unlink()
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")

    for language, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE.read_text()):
        if language != "console":
            with open(text.partition("\n")[0].split()[-1], "a") as file:
                file.write(text)
            continue
        for step in re.split(r"(?m)^\$ ", text)[1:]:
            command, _, shown = step.partition("\n")
            code, out = run(command, project)
            assert code == (1 if "\nFAILED " in shown else 0), f"{command}\n{out}"
            assert_printed(shown, out)

    assert "0.458" in Path("trend.html").read_text()
    assert run("git status --short", project) == (0, "?? trend.html\n")
