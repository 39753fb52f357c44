"""What a download shows on stderr, and how it tries again."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import sleep
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from pytest_skillbench.corpora.download.source import without_login
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable

PAUSES = (1.0, 4.0, 15.0)
"""The seconds to wait before each further attempt."""
MAX_PAUSE = 120.0

ShowProgress = Callable[[int, int | None], None]
"""Takes how much is done, and the total if it is known."""
_T = TypeVar("_T")


class TransientError(Exception):
    """A failure that may not happen again."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = min(retry_after, MAX_PAUSE)


class GaveUpError(SetupError):
    """Every attempt met a failure that may not happen again."""


def root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error) or type(error).__name__


def tell(line: str) -> None:
    print(printable(Secrets().mask(without_login(line))), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str) -> Iterator[ShowProgress]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        bar.update(task, completed=1, total=1)


def with_retries(attempt: Callable[[], _T]) -> _T:
    """Calls ``attempt`` again after each ``TransientError``, until the pauses run out."""
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except TransientError as error:
            pause = next(pauses, None)
            if pause is None:
                raise GaveUpError(
                    f"{error}, after {len(PAUSES) + 1} attempts. Check the network and any proxy"
                    " (HTTPS_PROXY), then try again"
                ) from None
            pause = max(pause, error.retry_after)
            tell(f"{error}. Trying again in {pause:g} s.")
            sleep(pause)
