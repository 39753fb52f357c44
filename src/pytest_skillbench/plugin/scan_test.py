"""The one test of a benchmark, which pytest collects once for each unit and repeat."""


def test_scan(task: object) -> None:
    """``ItemRunner.pytest_pyfunc_call`` runs in its place, since it needs the item.

    Getting that through the ``request`` fixture would cost as much as a quick scan.
    """
    raise AssertionError(f"Another plugin called the test for {task} without pytest's hook.")
