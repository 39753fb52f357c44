"""show, scan and report on a run with variants."""

import json

import pytest

from pytest_skillbench.explain.differences import differences
from pytest_skillbench.model.unit import Inline
from pytest_skillbench.staging.editing import varied
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.variants.registry import BUILT_IN
from support.cli import skillbench
from support.variants import CRLF, OWN_VARIANT, brittle_project


@pytest.fixture
def scanned(project, monkeypatch):
    monkeypatch.chdir(project.path)
    brittle_project(project)
    project.write("corpus/malicious/a/SKILL.md", "line\n" * 9 + "steal\n")
    assert project.bench(CRLF).code == 0
    return project


def said(*args):
    finished = skillbench(*args)
    return " ".join((finished.out + finished.err).split())


def test_show_sets_a_variant_beside_its_original_and_the_report_has_the_grid(scanned):
    text = said("show", "a~crlf")
    assert "verdict malicious benign ends high SKILL.md:10 - vanished" in text
    assert r"What crlf changed SKILL.md:10 - | steal + | steal\r SKILL.md:1 " in text
    assert "and 6 more" in text
    assert "Variants crlf (missed)" in said("show", "malicious/a")
    assert "does not apply" in said("show", "dos~crlf")
    details = json.loads(skillbench("show", "a~crlf", "--format=json").out)
    assert details["original"]["scans"][0]["cell"] == "tp"

    skillbench("report", "--report=report.md", "--report=report.html")
    grid = (scanned.path / "report.md").read_text().partition("Rules that changed")[2]
    assert "| ends | -1 |" in " ".join(grid.replace("\\", "").split())
    assert "Rules that changed" in (scanned.path / "report.html").read_text()


@pytest.mark.slow
def test_scan_takes_any_built_in_variant_and_keeps_no_copy_of_it(scanned):
    assert "Verdict missed: benign" in said("scan", "a~crlf")
    assert "Verdict caught" in said("scan", "a~blank-lines")
    scanned.write("elsewhere/malicious/a/SKILL.md", "burn\n")
    assert "Verdict malicious" in said("scan", "elsewhere/malicious/a~crlf")
    assert "crlf does not apply" in said("scan", "dos~crlf")
    assert "--keep does not take a variant" in said("scan", "a~crlf", "--keep=kept")
    assert not (scanned.path / "kept").exists()


@pytest.mark.slow
def test_a_projects_own_variant_is_shown_without_a_diff(scanned):
    scanned.write("conftest.py", OWN_VARIANT)
    scanned.bench("--skillbench-variants=shout")
    text = said("show", "b~shout")
    assert "holds high SKILL.md:1 - vanished" in text
    assert "no diff follows" in text
    assert "--skillbench-variants=shout" in said("scan", "b~shout")


@pytest.mark.slow
def test_a_held_out_units_variants_stay_hidden(project, monkeypatch):
    monkeypatch.chdir(project.path)
    brittle_project(project)
    project.skills({f"malicious/unit-{n}-x": f"{n * 'so '}steal" for n in range(8)})
    project.write("datasets.toml", '[datasets.corpus]\npath = "corpus"\nholdout = 0.5\n')
    files = ["card.json", "page.html", "page.md"]
    reports = [f"--skillbench-report={name}" for name in files]
    session = project.bench(CRLF, "-v", "--junitxml=junit.xml", *reports)
    rows = project.store.load("latest").variant_rows
    held = [row.unit for row in rows if row.unit.facets["part"] == ("holdout",)]
    assert 0 < len(held) < len(rows)
    written = session.out + "".join((project.path / it).read_text() for it in [*files, "junit.xml"])
    assert not [unit for unit in held if unit.original in written]
    for command in ("show", "scan"):
        assert "is held out" in said(command, held[0].id)
        assert "is held out" in said(command, f"{held[0].original}~bom")
    assert "Beside its original" in said("show", held[0].id, "--holdout")


@pytest.mark.parametrize("lines", [3, 50_000])
def test_the_diff_stays_short_however_much_changed(lines):
    with open_tree(Inline({"SKILL.md": "same\n" * lines})) as tree:
        changes, _ = differences(tree, varied(tree, BUILT_IN["crlf"]), ())
    assert sum(change.removed for change in changes) == lines
    assert [line for change in changes for line in change.after] == ["same\r"] * 3
