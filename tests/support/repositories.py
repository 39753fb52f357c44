"""Git repositories for tests, which see none of the machine's own configuration."""

import os
import subprocess

_IDENTITY = ("-c", "user.name=Tester", "-c", "user.email=tester@example.com")


def git(folder, *args, environment=None):
    variables = dict(environment or os.environ, GIT_CONFIG_GLOBAL=os.devnull)
    command = ["git", *_IDENTITY, "-C", folder, *args]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def commit(project, files=None):
    """Writes the files, commits all that the project holds, and returns the commit's id."""
    for name, text in (files or {}).items():
        project.write(name, text)
    if not (project.path / ".git").exists():
        git(project.path, "init", "--initial-branch=main")
        project.write(".git/info/exclude", ".skillbench\n__pycache__\n.pytest_cache\n*.log\n")
    git(project.path, "add", "--all")
    git(project.path, "commit", "--allow-empty", "--message=A change")
    return git(project.path, "rev-parse", "HEAD")
