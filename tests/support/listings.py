"""Runs a command and keeps the sections that it printed, so that tests need not match a layout."""

from dataclasses import dataclass
from unittest import mock

from pytest_skillbench.cli import presenting
from pytest_skillbench.reports.document import Document, Facts, Item, Notice, Section
from support.cli import Finished, skillbench


@dataclass
class Listing(Finished):
    sections: list

    @property
    def titles(self):
        return [section.title for section in self.sections]

    def blocks(self, kind=object, title=""):
        """The blocks of this kind, nested ones too, in sections whose title starts so."""
        chosen = (it for it in self.sections if it.title.startswith(title))
        return [it for each in chosen for it in within(each.blocks) if isinstance(it, kind)]

    def facts(self, title=""):
        return {it.name: it.text for block in self.blocks(Facts, title) for it in block.facts}


def within(blocks):
    for block in blocks:
        yield block
        if isinstance(block, Item):
            yield from within(block.blocks)


def listing(*args):
    """A document's title and notices count as a section, and so do blocks outside any."""
    sections, as_lines = [], presenting.as_lines

    def recording(content, width):
        if isinstance(content, Document):
            sections.append(Section(content.title, [*map(Notice, content.notices)]))
            sections.extend(content.sections)
        else:
            content = list(content)
            sections.extend(it if isinstance(it, Section) else Section("", [it]) for it in content)
        return as_lines(content, width)

    with mock.patch.object(presenting, "as_lines", recording):
        return Listing(**vars(skillbench(*args)), sections=sections)
