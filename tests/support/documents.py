"""Finds a document's blocks, so that tests need not match how they are printed."""

from pytest_skillbench.reports.document import (
    Chart,
    Document,
    Facts,
    ReportTable,
    cell_text,
)


def blocks_of(content, kind=object):
    """``content`` is a document or a list of blocks."""
    if isinstance(content, Document):
        content = [block for section in content.sections for block in section.blocks]
    return [block for block in content if isinstance(block, kind)]


def facts_of(content, title=""):
    """The text of each fact under this title, by its name. Texts of one name are joined."""
    found = {}
    for block in blocks_of(content, Facts):
        for fact in block.facts if block.title == title else ():
            found[fact.name] = f"{found.get(fact.name, '')} {fact.text}".strip()
    return found


def table_of(content, column):
    """The first table with this column, as each row's cells by column, under the row's name."""
    tables = (getattr(it, "table", it) for it in blocks_of(content, ReportTable | Chart))
    table = next(table for table in tables if column in table.header)
    rows = [[*map(cell_text, row)] for row in table.rows]
    return {row[0]: dict(zip(table.header, row, strict=True)) for row in rows}
