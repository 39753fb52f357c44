import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.runs.resuming import check_unchanged
from support.comparing import with_scanner
from support.runs import make_row, make_run


def test_a_run_of_an_earlier_version_is_not_blamed_on_the_set_up():
    now = make_run([make_row("a", "benign", "not_scanned")])
    then = with_scanner(now.with_info(format=1), fingerprint="0" * 64)
    with pytest.raises(SetupError, match=r"an earlier version.*scan everything again"):
        check_unchanged(then, now.info, [row.unit for row in now.rows])
