"""What a combination's table may say, and what its record claims."""

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Effort, Scan, Scored
from pytest_skillbench.scanners.derived import derive
from pytest_skillbench.scanners.registry import load_parser, load_scanner

OTHERS = """
[scanners.inner]
any = ["baseline", "ours"]
[scanners.plain]
any = ["baseline"]
[scanners.noisy]
extends = "baseline"
deterministic = false
[scanners.asker]
extends = "baseline-llm"
provider = "openai"
model = "m"
base_url = "http://127.0.0.1:9/v1"
"""


def load(folder, table):
    (folder / "scanners.toml").write_text(f"[scanners.ours]\n{table}\n{OTHERS}")
    return load_scanner("ours", folder)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('all = ["ours"]', "circle: ours -> ours"),
        ('all = ["inner"]', "circle: ours -> inner -> ours"),
        ('all = ["basline"]', "unknown member 'basline'. Did you mean 'baseline'"),
        ('all = ["baseline>50"]', "name>=50"),
        ('all = ["plain>=1"]', "plain gives no score"),
        ("all = []", "must be a list of scanners"),
        ('any = "baseline"', "must be a list of scanners"),
        ('all = ["baseline"]\nany = ["baseline"]', "both all and any"),
        ('all = ["baseline"]\ndeterministic = true', "Set deterministic in a member's table"),
        ('all = ["baseline"]\ncommand = ["x"]', "Set command in a member's table"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, message):
    with pytest.raises(SetupError, match=message):
        load(tmp_path, table)


def test_it_is_as_steady_and_as_private_as_its_least_member(tmp_path):
    static = load(tmp_path, 'all = ["plain", "baseline>=5"]').info
    assert (static.deterministic, static.reusable, static.model_backed) == (True, True, False)
    mixed = load(tmp_path, 'all = ["plain", "asker"]').info
    assert (mixed.deterministic, mixed.uploads_to) == (False, "127.0.0.1:9")


def test_its_fingerprint_covers_the_rule(tmp_path):
    tables = ['all = ["baseline"]', 'any = ["baseline"]', 'all = ["baseline>=5"]']
    assert len({load(tmp_path, table).info.fingerprint for table in tables}) == len(tables)


def test_it_reads_no_reports(tmp_path):
    load(tmp_path, 'all = ["baseline"]')
    with pytest.raises(SetupError, match="Name a member of it: baseline"):
        load_parser("ours", tmp_path)


@pytest.mark.parametrize(("other", "answers"), [("baseline", "0a 0b"), ("noisy", None)])
def test_a_models_answers_vouch_for_it_only_beside_steady_members(tmp_path, other, answers):
    def scan_by(leaf):
        effort = Effort(answers="0a 0b" if leaf.info.name == "asker" else None)
        return Scan(result=Scored(verdict="benign"), effort=effort), False

    assert derive(load(tmp_path, f'any = ["{other}", "asker"]'), scan_by).effort.answers == answers
