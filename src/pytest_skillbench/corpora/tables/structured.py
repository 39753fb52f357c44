"""Reads tables in JSON, JSON Lines, TOML and YAML: a list of records, or records by id."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from pytest_skillbench.corpora.tables.bundles import holds_files
from pytest_skillbench.corpora.tables.rows import (
    Fields,
    SourceTable,
    TableRow,
    check_size,
    column_key,
)
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import parse_toml

_LIST_KEYS = ("units", "test_cases", "cases", "skills", "samples", "predictions", "results")
_CONTENT = re.compile(r"[^\s\ufeff]")  # files that were joined have a byte-order mark each
_UP_TO_A_BRACE = re.compile(r'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+([{}]?)', re.DOTALL)
_TAG = "tag:yaml.org,2002:"


def read_json(file: Path, text: str, value_column: str) -> SourceTable:
    """Reads JSON or JSON Lines, since files of either kind get either suffix."""
    documents = json_documents(file, text)
    is_one_record = file.suffix.lower() != ".json" and text.strip().count("\n") == 0
    if len(documents) == 1 and not (is_one_record and isinstance(documents[0], dict)):
        return _table(file, documents[0], value_column)
    return SourceTable(file, list(_listed_rows(file, documents)))


def json_lines(file: Path, offset: int = 0) -> Iterator[tuple[int, TableRow]]:
    """Yields each line's row, with the byte at which it starts. A line is one object in UTF-8."""
    decode = _decoder(Fields).decode
    with file.open("rb") as lines:
        lines.seek(offset)
        count = 0
        for number, line in enumerate(lines, start=1):
            try:
                record = Fields([]) if line.isspace() else decode(line.decode("utf-8-sig"))
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, Fields):
                raise SetupError(
                    f"{file}, line {number}: not one JSON object in UTF-8. Download the file again."
                )
            if record:
                check_size(file, count := count + 1)
                yield offset, TableRow.of(file, f"line {number}", record.pairs)
            offset += len(line)


def _decoder(make_object: Callable[[list[tuple[str, Any]]], Fields]) -> json.JSONDecoder:
    """A JSON decoder that keeps numbers as they were typed."""
    return json.JSONDecoder(
        object_pairs_hook=make_object,
        parse_int=str,
        parse_float=str,
        parse_constant=str,
        strict=False,
    )


def json_documents(file: Path, text: str) -> list[Any]:
    """Parses every JSON document in the text. Each object knows its line."""
    objects: list[Fields] = []

    def remember(pairs: list[tuple[str, Any]]) -> Fields:
        objects.append(Fields(pairs))
        return objects[-1]

    decoder = _decoder(remember)
    documents, end = [], 0
    try:
        while start := _CONTENT.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise SetupError(
            f"{file}, line {error.lineno}: not valid JSON ({error.msg.removesuffix(' at')})."
            " Correct it there or just before."
        ) from None
    except RecursionError:
        raise _too_deep(file) from None
    for fields, line in zip(objects, _opening_lines(text), strict=True):
        fields.line = line
    return documents


def _opening_lines(valid_json: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close."""
    line, open_objects = 1, []
    for match in _UP_TO_A_BRACE.finditer(valid_json):
        line += valid_json.count("\n", *match.span())
        if match[1] == "{":
            open_objects.append(line)
        elif match[1]:
            yield open_objects.pop()


def read_toml(file: Path, text: str, value_column: str) -> SourceTable:
    document = parse_toml(file, text, parse_float=str)
    headings: dict[str, list[int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if heading := re.match(r"\s*\[\[\s*([\w-]+)\s*\]\]", line):
            headings.setdefault(heading[1], []).append(number)
    for key, lines in headings.items():
        records = document.get(key)
        if isinstance(records, list) and len(records) == len(lines):
            document[key] = [
                Fields(record.items(), line) if isinstance(record, dict) else record
                for record, line in zip(records, lines, strict=True)
            ]
    return _table(file, document, value_column)


def read_yaml(file: Path, text: str, value_column: str) -> SourceTable:
    try:
        return _table(file, _load_yaml(file, text), value_column)
    except RecursionError:
        raise _too_deep(file) from None


def _too_deep(file: Path) -> SetupError:
    return SetupError(f"{file} is nested too deeply to be a table. Check the path.")


def _table(file: Path, document: Any, value_column: str) -> SourceTable:
    if isinstance(document, dict):
        document = _records_in(file, document)
    if isinstance(document, dict):
        return SourceTable(file, list(_keyed_rows(file, document, value_column)))
    if isinstance(document, list):
        return SourceTable(file, list(_listed_rows(file, document)))
    if document is None:
        return SourceTable(file, [])
    raise SetupError(f"{file} is not a table. It should hold a list of records.")


def _records_in(file: Path, document: dict[str, Any]) -> Any:
    """Finds the records in a document, which may keep them under a key beside a title."""
    is_one_record = {"id", "path", "text"} & {column_key(key) for key in document}
    holders = {
        key: value
        for key, value in document.items()
        if isinstance(value, list | dict) and not (is_one_record and holds_files(value))
    }
    found = [key for key in holders if column_key(key) in _LIST_KEYS] or [
        key
        for key, value in holders.items()
        if isinstance(value, list) and any(isinstance(it, dict) for it in value)
    ]
    if len(found) > 1:
        raise SetupError(
            f"{file} has records under both {found[0]!r} and {found[1]!r}."
            " Put them in one list, named 'units'."
        )
    if found:
        if sum(key == found[0] for key, _ in _pairs(document)) > 1:
            raise SetupError(f"{file} has the key {found[0]!r} twice. Join the two lists.")
        records = document[found[0]]
        if isinstance(records, dict) and isinstance(records.get(found[0]), list):
            return records[found[0]]  # promptfoo's results.results
        return records
    return [document] if is_one_record else document


def _listed_rows(file: Path, records: list[Any]) -> Iterator[TableRow]:
    check_size(file, len(records))
    is_list_of_ids = all(isinstance(record, str) for record in records)
    for number, record in enumerate(records, start=1):
        place = _place(record, f"entry {number}")
        if isinstance(record, dict) and record:
            yield TableRow.of(file, place, _pairs(record))
        elif record and isinstance(record, str) and is_list_of_ids:
            yield TableRow(file, place, {"id": record})
        elif record:
            raise SetupError(f"{file}, {place}: not a record. Give it named fields, such as id.")


def _keyed_rows(file: Path, records: dict[str, Any], value_column: str) -> Iterator[TableRow]:
    check_size(file, len(records))
    for key, record in _pairs(records):
        fields = _pairs(record) if isinstance(record, dict) else [(value_column, record)]
        row = TableRow.of(file, _place(record, f"entry {key!r}"), fields)
        row.cells.setdefault("id", key)
        yield row


def _pairs(record: dict[str, Any]) -> list[tuple[str, Any]]:
    return record.pairs if isinstance(record, Fields) else list(record.items())


def _place(record: object, otherwise: str) -> str:
    return f"line {record.line}" if isinstance(record, Fields) else otherwise


class _TextLoader(yaml.SafeLoader):
    """Loads YAML with every scalar as text. The C loader would crash on deep nesting."""

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return self.construct_scalar(node)

    def construct_fields(self, node: yaml.Node) -> Fields:
        inherited: dict[str, Any] = {}
        own = []
        if not isinstance(node, yaml.MappingNode):
            raise yaml.MarkedYAMLError(problem="expected a mapping", problem_mark=node.start_mark)
        for key, value_node in node.value:
            value = self.construct_object(value_node, deep=True)
            if key.tag != f"{_TAG}merge":
                own.append((self.construct_scalar(key), value))
                continue
            for defaults in value if isinstance(value, list) else [value]:
                inherited = {**defaults, **inherited} if isinstance(defaults, dict) else inherited
        overridden = dict(own)
        kept = [pair for pair in inherited.items() if pair[0] not in overridden]
        return Fields(kept + own, node.start_mark.line + 1)


_TextLoader.add_constructor(f"{_TAG}map", _TextLoader.construct_fields)
for _type in ("bool", "int", "float", "timestamp", "binary", "value"):
    _TextLoader.add_constructor(f"{_TAG}{_type}", _TextLoader.construct_text)


def _load_yaml(file: Path, text: str) -> Any:
    try:
        documents = [it for it in yaml.load_all(text, _TextLoader) if it is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{file}{line}: not valid YAML ({error.problem}). Correct it.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise SetupError(f"{file} is not valid YAML: {error}. Correct it.") from None
    return documents[0] if len(documents) == 1 else documents
