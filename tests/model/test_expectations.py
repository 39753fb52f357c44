import pytest

from pytest_skillbench.model.scan import Finding, meets

FINDINGS = [
    Finding(rule="E10", file="scripts/dry-run.sh", message="Reads ~/.ssh/id_rsa"),
    Finding(rule="SC4", artefact=True),
]


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        (["e10", "dry-run.sh", "scripts\\dry-run.sh", "ID_RSA", r"re:\.ssh/id_\w+"], True),
        (["E10", "E1"], False),
        (["run.sh"], False),
        (["re:reads"], False),
        (["SC4"], False),
    ],
)
def test_every_marker_must_match_a_real_finding(markers, expected):
    assert meets(markers, FINDINGS) is expected


def test_a_pattern_that_runs_away_matches_nothing():
    assert not meets(["re:^(a|aa)+$|!"], [Finding(message="a" * 200 + "!")])
