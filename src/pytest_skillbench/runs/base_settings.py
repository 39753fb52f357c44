"""The threshold and the scanner that a command would have had with a commit's ini file."""

import shlex
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.runs.benchmark import DEFAULT_SCANNER, Benchmark
from pytest_skillbench.runs.pairs import scanner_names
from pytest_skillbench.runs.rootdir import Project, ini_keys


class BaseSettings:
    """A commit cannot lower its own bar: only what was typed holds for its base too."""

    def __init__(self, head: Benchmark, inifile: Path | None, rootdir: Path) -> None:
        """``inifile`` and ``rootdir`` are the commit's."""
        self._head, request = head, head.request
        typed = shlex.split(request.command)
        self._then = _project(rootdir, inifile, typed)
        self._now = _project(request.rootdir, request.inifile, typed)

    def policy(self) -> Policy:
        """Which labels are positive is a matter of the corpus, and so is today's."""
        policy, then = self._head.judge.policy, self._then.setting("threshold")
        is_unchanged = then == self._now.setting("threshold")
        return policy if is_unchanged else policy.model_copy(update={"threshold": then})

    def scanner_name(self) -> str:
        """The head's own, unless it has taken the place of another."""
        own = self._head.scanner.info.name
        then, now = (
            scanner_names(it.setting("scanner") or DEFAULT_SCANNER, it.rootdir)
            for it in (self._then, self._now)
        )
        replaced = [name for name in then if name not in now]
        if own in then or not replaced:
            return own
        if len(replaced) > 1:
            raise SetupError(
                f"Its ini file names {', '.join(replaced)}, and {own} may replace any of them. "
                f"To compare {own} with itself, type --skillbench-scanner={own}."
            )
        return replaced[0]


def _project(rootdir: Path, inifile: Path | None, typed: list[str]) -> Project:
    return Project(rootdir, (ini_keys(inifile) if inifile else None) or {}, inifile, typed)
