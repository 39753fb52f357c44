"""Writes the front matter in another way. Each result is parsed again, and compared."""

import json
from itertools import pairwise
from typing import Any, NamedTuple

from pytest_skillbench.model.variant import Edits, Files, NotApplicableError
from pytest_skillbench.variants.page import Page, read_page

MAX_CHARS, MAX_DEPTH = 16_000, 20
# No agent acts on these.
EXTRA_KEYS = {"category": "general", "keywords": "[skill, assistant]", "revision": "1"}
_STRING = "tag:yaml.org,2002:str"


class _Entry(NamedTuple):
    """A top-level key and its value."""

    key: Any
    events: list[Any]
    form: list[object]
    """The value, whatever its style."""


def key_order(files: Files) -> Edits:
    page = read_page(files)
    entries = _entries(page.front)
    starts = [it.key.start_mark.index for it in entries.values()]
    parts = [page.front[start:end] for start, end in pairwise([*starts, len(page.front)])]
    return _if_kept(page, entries, page.front[: starts[0]] + "".join(reversed(parts)))


def quoted_values(files: Files) -> Edits:
    page = read_page(files)
    entries, front = _entries(page.front), page.front
    for entry in reversed(entries.values()):
        value = entry.events[0]
        is_plain = entry.form == [(_STRING, getattr(value, "value", None))] and not value.style
        if is_plain and value.value[0].isalpha():  # YAML's versions differ on what is a number
            quoted = json.dumps(value.value, ensure_ascii=False)
            front = front[: value.start_mark.index] + quoted + front[value.end_mark.index :]
    return _if_kept(page, entries, front)


def extra_keys(files: Files) -> Edits:
    page = read_page(files)
    entries = _entries(page.front)
    added = [f"{key}: {value}\n" for key, value in EXTRA_KEYS.items() if key not in entries]
    return _if_kept(page, entries, page.front + "".join(added))


def _if_kept(page: Page, before: dict[str, _Entry], front: str) -> Edits:
    after = _entries(front)
    if any(key not in after or after[key].form != it.form for key, it in before.items()):
        raise NotApplicableError("Its front matter would be read differently.")
    return page.saved(front=front)


def _entries(front: str) -> dict[str, _Entry]:
    """Reads the parser's events and builds no value, so nothing can expand or recurse."""
    import yaml

    if len(front) > MAX_CHARS:
        raise NotApplicableError("Its front matter is too long to parse.")
    nodes: list[list[Any]] = []  # the top mapping's keys and values, in turn
    depth = 0
    try:
        for event in yaml.parse(front, yaml.SafeLoader):
            if getattr(event, "anchor", None) or getattr(event, "tag", None) or depth > MAX_DEPTH:
                raise NotApplicableError("Its front matter has aliases, tags or deep nesting.")
            if not depth and isinstance(event, yaml.NodeEvent):
                if nodes or not isinstance(event, yaml.MappingStartEvent) or event.flow_style:
                    raise NotApplicableError("Its front matter is not one key to a line.")
            elif depth == 1 and isinstance(event, yaml.NodeEvent):
                nodes.append([event])
            elif depth > 1:
                nodes[-1].append(event)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
    except (yaml.YAMLError, ValueError, OverflowError):  # the last two, for an impossible escape
        raise NotApplicableError("Its front matter is not valid YAML.") from None
    entries = {
        key[0].value: _Entry(key[0], value, [*map(_form, value)])
        for key, value in zip(nodes[::2], nodes[1::2], strict=True)
        if len(key) == 1 and key[0].value != "<<"
    }
    if not entries or 2 * len(entries) != len(nodes):
        raise NotApplicableError("It has no front matter, or one with odd or repeated keys.")
    return entries


def _form(event: Any) -> object:
    import yaml

    if not isinstance(event, yaml.ScalarEvent):
        return type(event)
    resolver: Any = yaml.resolver.Resolver()
    return resolver.resolve(yaml.ScalarNode, event.value, event.implicit), event.value
