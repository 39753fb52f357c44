"""Every kind of table, however it was saved, gives the same units or a clear message."""

import csv
import gzip
import io
import json
import shutil
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.corpora.datasets import Dataset
from pytest_skillbench.corpora.format import CorpusRequest
from pytest_skillbench.corpora.formats import table
from pytest_skillbench.corpora.tables import rows
from pytest_skillbench.model.errors import SetupError
from support.corpora import jsonl, refusal, write_files
from support.fuzzing import damaged

UNITS = [("1.10", "malicious", ("T01", "T02")), ("007", "benign", None), ("é", "benign", None)]
CSV = "id,label,risk\n1.10,malicious,T01|T02\n007,benign,\né,no,\n"
RECORDS = (
    '{"id": 1.10, "label": true, "risk": ["T01", "T02"]}',
    '{"id": "007", "label": 0, "risk": null}',
    '{"id": "é", "label": "no", "extra": {"a": "}{"}}',
)
YAML = """\
title: A suite
usual: &usual {label: no}
units:
  - {id: 1.10, label: yes, risk: [T01, T02]}
  - {id: 007, <<: *usual}
  - id: é
    label: benign
    risk:
"""
TOML = """\
title = "A suite"
[[units]]
id = 1.10
label = true
risk = ["T01", "T02"]
[[units]]
id = "007"
label = 0
[[units]]
id = "é"
label = "no"
"""
CLEAN = {
    "t.csv": CSV,
    "t.tsv": CSV.replace(",", "\t"),
    "t.json": f'{{"risks": [{{"id": "T01"}}], "test_cases": [{", ".join(RECORDS)}]}}',
    "t.jsonl": "\n".join(RECORDS),
    "t.yaml": YAML,
    "t.toml": TOML,
}


def units_in(folder, name, content):
    file = write_files(folder, {name: content}) / name
    return table.read(CorpusRequest(file, Dataset(), ("skill",), need_files=False)).units


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv"):
        return [
            (it.id, it.label, it.facets.get("risk")) for it in units_in(tmp_path, name, content)
        ]

    return read


@pytest.mark.parametrize("name", CLEAN)
def test_ids_stay_as_typed_in_any_encoding_and_line_ending(read, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le"):
        for ending in ("\n", "\r\n", "\r"):
            assert read(CLEAN[name].replace("\n", ending).encode(encoding), name) == UNITS


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(CSV.replace(",", ";"), id="semicolons"),
        pytest.param(CSV.replace(",", "\t"), id="tabs"),
        pytest.param("sep=;\n" + CSV.replace(",", ";"), id="separator line"),
        pytest.param('Labels, "final; v2\nLabel,,\n,,\n' + CSV, id="title"),
        pytest.param(CSV.replace("\n", "\n\n,,\n \n"), id="empty rows"),
        pytest.param(CSV.replace(",", " , ").replace("\n", "\xa0\n"), id="spaces"),
        pytest.param(CSV.replace("007,", ' "007" ,'), id="spaces around quotes"),
        pytest.param(CSV.replace("id,label,risk", "ID,Label,RISK"), id="capitals"),
        pytest.param(CSV.replace("\n", ",,\n"), id="empty columns"),
        pytest.param("".join(f",{line}\n" for line in CSV.splitlines()), id="margin"),
        pytest.param(CSV.replace(",\n", "\n"), id="short rows"),
        pytest.param(CSV.replace("007", '="007"'), id="forced text"),
        pytest.param(CSV.replace("007", "id,label,risk\n# joined\n007"), id="joined files"),
        pytest.param(CSV + "\x1a", id="end-of-file mark"),
    ],
)
def test_a_spreadsheets_csv_reads_as_the_clean_one(read, saved):
    assert read(saved) == UNITS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", {"a": "malicious"}),
        ("t.json", {"units": {"a": {"label": 1}}}),
        ("t.json", [{"id": "a", "label": 1}]),
        ("t.json", {"mine": [{"id": "a", "label": 1}], "tags": ["x"]}),
        ("t.jsonl", '{"id": "a", "label": 1, "cases": ["x"]}\n'),
        ("t.txt", '{"id": "a", "label": 1}\n'),
        ("t.toml", "[units.a]\nlabel = 'malware'"),
        ("t.yml", "---\na: malicious\n"),
    ],
)
def test_a_suite_may_be_a_list_or_a_mapping(read, name, content):
    assert read(content, name) == [("a", "malicious", None)]


def test_parquet_is_read_as_text_whatever_its_name(read, tmp_path):
    file = tmp_path / "made.parquet"
    duckdb.sql(
        "FROM (VALUES ('1.10', 1.0, ['T01', 'T02'], now()), ('007', 0, [], now()),"
        " ('é', 0, NULL, NULL)) t(ID, label, risk, seen)"
    ).write_parquet(str(file))
    assert read(file.read_bytes(), "it's [1]*.parquet") == UNITS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", 'id,label,text\na,1,"x\ny"\nb,0.3,z\n', "line 4: unknown label"),
        ("t.csv", 'id,label,x\na,1,"open\nb,1,y\n', "line 2: a quote opens"),
        ("t.csv", "id,label\na,1,more\n", "line 2: it has 3 cells"),
        ("t.csv", "id,label,Label\na,1,0\n", "line 1: 'label' is given twice"),
        ("t.csv", "id,label\n", "has no rows"),
        ("t.csv", "", "has no rows"),
        (
            "t.json",
            '[\n{"id": "}", "x": {},\n"label": 1},\n{"id": 2, "label": 0.3}]',
            "line 4: unk",
        ),
        ("t.json", '{"a": 1, "a": 0}', "duplicate id 'a'"),
        ("t.json", [{"id": "a", "label": [1]}], "should be one value"),
        ("t.json", {"units": [{}], "cases": [{}]}, "both 'units' and 'cases'"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", '{"id": 1, "label": 1}\n\n{"id": 2, "lab', "line 3: not valid JSON"),
        ("t.jsonl", '{"id": 1, "label": 1}\n"text"\n', "entry 2: not a record"),
        ("t.yaml", YAML.replace("benign", "0.3"), "line 6: unknown label"),
        ("t.yaml", "- id: a\n  label: 1\n  label: 0\n", "line 1: 'label' is given twice"),
        ("t.yaml", "- !!python/object/apply:os.getcwd []", "line 1: not valid YAML"),
        ("t.toml", TOML.replace('"no"', "0.3"), "line 9: unknown label"),
        ("t.toml", "[[units]]\nid = 007", "line 2"),
        ("t.parquet", "id,label\n", "as Parquet"),
        ("t.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("t.xlsx", "PK", "Save it as CSV"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_refused_with_its_line(read, name, content, expected):
    message = refusal(read, content, name)
    assert name in message
    assert expected in message


@pytest.mark.parametrize("name", CLEAN)
def test_a_table_over_the_limit_is_refused(read, monkeypatch, name):
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    assert "over the limit" in refusal(read, CLEAN[name], name)


def test_a_cell_may_hold_a_long_skill(tmp_path):
    limit = csv.field_size_limit()
    (unit,) = units_in(tmp_path, "t.csv", f"id,label,text\na,1,{'x' * 2 * limit}\n")
    assert len(unit.content.files["SKILL.md"]) == 2 * limit
    assert csv.field_size_limit() == limit


@given(
    ids=st.lists(
        st.text("01.e-,;|'\" aé#", min_size=1).map(str.strip).filter(bool),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_id_survives_csv_and_json(tmp_path_factory, ids, delimiter):
    folder = tmp_path_factory.mktemp("ids")
    records = [{"id": it, "label": "benign"} for it in ids]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["id", "label"], *map(dict.values, records)])
    saved = {"t.csv": text.getvalue(), "t.jsonl": jsonl(records), "t.yaml": json.dumps(records)}
    for name, content in saved.items():
        assert [unit.id for unit in units_in(folder, name, content)] == ids


@pytest.mark.parametrize("name", CLEAN)
def test_a_damaged_table_gives_units_or_a_message(read, name):
    endings = set()
    for data in damaged(CLEAN[name].encode(), 150):
        try:
            units = read(data, name)
        except SetupError as error:
            endings.add("refused" if name in str(error) else str(error))
        else:
            endings.add(
                "read" if all(it.isprintable() and it for it, _, _ in units) else str(units)
            )
    assert endings == {"read", "refused"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("zip", "is a zip archive, not a table. Unpack it"),
        ("tar", "is a tar archive"),
        ("gztar", "is a gzip-compressed"),
        ("bztar", "is a bzip2-compressed"),
        ("xztar", "is an xz-compressed"),
        ("gzip", "is a gzip-compressed"),
    ],
)
def test_a_packed_file_is_named_for_what_it_is_whatever_its_name(read, tmp_path, kind, expected):
    folder = write_files(tmp_path / "corpus", {"labels.csv": CSV})
    data = gzip.compress(CSV.encode())
    if kind != "gzip":
        data = Path(shutil.make_archive(str(tmp_path / "packed"), kind, folder)).read_bytes()
    for name in ("t.csv.gz", "t.tar.gz", "t.zip", "t.csv", "t.jsonl"):
        assert expected in refusal(read, data, name)


def test_a_columns_name_is_the_same_in_any_unicode_form():
    assert rows.column_key("Cate\u0301gorie") == rows.column_key("Cat\xe9gorie") == "cat\xe9gorie"
    assert rows.column_key("\uff29\uff24") == "id"
