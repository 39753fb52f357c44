import csv
import io
import json

import duckdb
import pytest

from pytest_skillbench.model.unit import Folder, Inline
from support.corpora import jsonl, load, load_dataset, write_files, write_skills

SCRIPT = "raise SystemExit('it\\'s \"inert\"')\r\n"
FILES = [{"path": "scripts/run.py", "content": SCRIPT}, {"path": "empty", "content": ""}]
STAGED = Inline({"SKILL.md": "Hi.", "scripts/run.py": SCRIPT, "empty": ""})


def as_csv(**cells):
    text = io.StringIO()
    csv.writer(text).writerows([cells, cells.values()])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name="t.jsonl", **cells):
        row = {"id": "a", "label": 1, "text": "Hi.", **cells}
        saved = as_csv(**row) if name == "t.csv" else jsonl([row])
        return load(write_files(tmp_path, {name: saved}) / name)

    return read


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t.jsonl", {"files": FILES}),
        ("t.yaml", {"Files": [{"Path": ".\\scripts\\run.py", "Content": SCRIPT}, FILES[1]]}),
        ("t.json", {"files": {"scripts/run.py": SCRIPT, "empty": ""}}),
        ("t.csv", {"files": json.dumps(FILES)}),
        ("t.csv", {"files": repr(FILES)}),
        ("t.jsonl", {"files": 2, "skill_bundle_content": FILES}),
        ("t.jsonl", {"files": [*FILES, {"path": "SKILL.md", "content": "Hi."}], "text": ""}),
        ("t.jsonl", {"files": [*FILES, {"path": "skill.md", "content": "Hi."}]}),
        (
            "t.jsonl",
            {
                "files": [*FILES, {"path": "SKILL.md", "content": "SGku", "encoding": "base64"}],
                "text": None,
            },
        ),
    ],
)
def test_a_rows_files_are_part_of_its_unit(read, name, cells):
    corpus = read(name, **cells)
    assert (corpus.units[0].content, corpus.info.warnings) == (STAGED, ())
    assert set(corpus.units[0].facets) == {"kind"}


@pytest.mark.parametrize("kind", ["VARCHAR", "BLOB"])
def test_parquet_holds_them_as_a_list_of_structs(tmp_path, kind):
    files = (
        FILES if kind == "VARCHAR" else [it | {"content": it["content"].encode()} for it in FILES]
    )
    query = "SELECT 'a' id, 1 AS label, 'Hi.' AS text, $1 files, {'at': now()} seen"
    duckdb.sql(query, params=[files]).write_parquet(str(tmp_path / "t.parquet"))
    assert load(tmp_path / "t.parquet").units[0].content == STAGED


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/etc/x", "C:\\x", "..\\x", "", "a\0"])
def test_a_path_cannot_leave_the_unit(read, path):
    corpus = read(files=[{"path": path, "content": "x"}])
    assert corpus.units[0].content.reason == "unsafe_path"
    assert "t.jsonl, line 1: in files, the path" in corpus.info.warnings[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([*FILES, {"path": "a"}], "lacks its path or content"),
        ('[{"path": "a", "content": "cut', "the cell should be a list"),
        ([{"path": "a", "content": "1"}, {"path": "./a", "content": "2"}], "two different files"),
        ([{"path": "a.png", "content": "/w==", "encoding": "base64"}], "'a.png' is not text"),
    ],
)
def test_a_unit_is_rejected_rather_than_scanned_in_part(read, files, cause):
    corpus = read(files=files)
    assert cause in corpus.units[0].content.message
    assert cause in corpus.info.warnings[0]


@pytest.mark.parametrize(
    "cells", [{"extras": FILES}, {"files": ["run.py"]}, {"script_content": "import os\npass"}]
)
def test_files_that_are_not_staged_are_named(read, cells):
    (warning,) = read(**cells).info.warnings
    assert warning.startswith(f"The column {next(iter(cells))} seems to hold more of each skill")


def test_a_dataset_names_the_column_or_says_that_there_is_none(read, tmp_path):
    read(extras=FILES)
    named = load_dataset(tmp_path, 'path = "t.jsonl"\ncolumns.files = "extras"')
    assert named.units[0].content == STAGED
    assert load_dataset(tmp_path, 'path = "t.jsonl"\ncolumns.files = ""').info.warnings == ()


def test_a_row_with_a_path_keeps_its_folder_and_its_files_are_named(read, tmp_path):
    write_skills(tmp_path, "a")
    corpus = read(text="", path="a", files=FILES)
    assert corpus.units[0].content == Folder(f"{tmp_path}/a")
    assert "files is not staged for rows that have a path: a." in corpus.info.warnings[0]


def test_a_list_of_checksums_leaves_the_id_to_name_the_folder(tmp_path):
    rows = [
        {"id": "a", "label": 1, "files": it} for it in ([{"path": "x", "sha": "0"}], {"x": "0"})
    ]
    for row in rows:
        table = write_files(write_skills(tmp_path, "a"), {"t.json": [row]}) / "t.json"
        assert load(table).units[0].content == Folder(f"{tmp_path}/a")


def test_files_without_a_main_file_are_named_unless_its_column_is_known(tmp_path):
    for column in ("body", "skill_md_content"):
        write_files(tmp_path, {f"{column}.json": [{"label": 1, column: "Hi.", "files": FILES}]})
    assert "no SKILL.md among the files of row-1" in load(tmp_path / "body.json").info.warnings[0]
    assert load(tmp_path / "skill_md_content.json").units[0].content == STAGED


def test_a_text_that_replaces_another_main_file_is_named(read):
    corpus = read(files=[*FILES, {"path": "SKILL.md", "content": "Other."}])
    assert corpus.units[0].content == STAGED
    assert "another SKILL.md, which is not staged: a." in corpus.info.warnings[0]
