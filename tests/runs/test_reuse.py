"""Which earlier scan serves a planned one."""

import pytest

from pytest_skillbench.model.scan import Scan
from pytest_skillbench.model.unit import Inline, Label, Unit
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.runs.survey import EarlierScans
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import Journal, ScanEntry
from support.runs import make_info, result_of

SCANNER = make_info().scanner.model_copy(update={"reusable": True})
# Unit, folder name and repeat, all of the same bytes, oldest first.
STORED = [("a", "skill", 1), ("b", "skill", 1), ("a", "skill", 2), ("a", "named", 1)]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("reuse") / "results.duckdb")
    with Journal(store.path, "none", "main") as journal:
        for unit_id, name, repeat in STORED:
            entry = ScanEntry(
                run_id=None,
                unit_id=unit_id,
                repeat=repeat,
                fingerprint=SCANNER.fingerprint,
                digest="same",
                staged_as=name,
                scan=Scan(result=result_of("benign")),
            )
            journal.append(entry)
    return EarlierScans(store, SCANNER)


@pytest.mark.parametrize(
    ("digest", "wanted", "expected"),
    [
        *(("same", own, own) for own in STORED),
        ("same", ("moved", "skill", 1), ("b", "skill", 1)),
        ("same", ("a", "renamed", 1), None),
        ("same", ("a", "skill", 3), None),
        ("edited", ("a", "skill", 1), None),
    ],
)
def test_bytes_folder_name_and_repeat_must_all_match(earlier, digest, wanted, expected):
    unit_id, name, repeat = wanted
    unit = Unit(unit_id, Label.BENIGN, Inline({}), {}, "table")
    found = earlier.find(Task(unit, repeat, digest=digest, staged_as=name))
    assert (found and (found.unit_id, found.staged_as, found.repeat)) == expected
