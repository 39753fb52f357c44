"""A model's reply, plain or streamed: read from the wire, made fit to store, and given back."""

import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self

from pytest_skillbench.gateway.dialects import CHAT, Dialect, Json, Piece, at
from pytest_skillbench.model.calls import Usage

STREAM_TYPE = "text/event-stream"
_DONE = "[DONE]"


def parsed(data: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value, with every string in it changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [with_texts(each, change) for each in value]
    if isinstance(value, dict):
        return {key: with_texts(each, change) for key, each in value.items()}
    return value


@dataclass
class Reply:
    dialect: Dialect
    streamed: bool
    parts: list[Json]
    is_whole: bool = True

    @classmethod
    def read(cls, dialect: Dialect, streamed: bool, body: bytes) -> Self:
        text = body.decode("utf-8-sig", "replace")
        data = _event_data(text) if streamed else [text]
        values = [parsed(each) for each in data if each != _DONE]
        parts = [each for each in values if isinstance(each, dict)]
        # Some servers that imitate OpenAI give no finish_reason, and only say that they are done.
        said_done = dialect is CHAT and data[-1:] == [_DONE] and bool(dialect.text(parts))
        ended = said_done or dialect.is_whole(parts, streamed)
        return cls(dialect, streamed, parts, ended and len(parts) == len(values))

    @classmethod
    def restore(
        cls, dialect: Dialect, streamed: bool, stored: str, change: Callable[[str], str]
    ) -> Self:
        return cls(dialect, streamed, with_texts(json.loads(stored), change))

    @property
    def error(self) -> Json | None:
        """A provider that has already sent status 200 can only report a failure in the body."""
        for part in self.parts:
            if error := part.get("error") or at(part, "response", "error"):
                return {"error": error}
            if part.get("type") == "error":
                return {"error": part}
        return None

    @property
    def usage(self) -> Usage:
        return self.dialect.usage(self.parts)

    def looks_unusable(self, wants_json: bool) -> bool:
        if "length" in self.dialect.endings(self.parts):
            return True
        text = self.dialect.text(self.parts)
        braced = text[text.find("{") : text.rfind("}") + 1]
        return wants_json and parsed(text) is None and parsed(braced) is None

    def without_usage(self) -> "Reply":
        """For a scanner that did not ask for the last chunk, and may trip over its lack of text."""
        parts = [part for part in self.parts if part.get("choices") or not part.get("usage")]
        return Reply(self.dialect, self.streamed, parts)

    def stored(self, change: Callable[[str], str]) -> str:
        """A stream's texts are joined first, since a path to be changed may span many events."""
        parts = with_texts(self.parts, str)
        parts = self._joined(parts) if self.streamed else parts
        return json.dumps(with_texts(parts, change), separators=(",", ":"))

    def encoded(self) -> bytes:
        if not self.streamed:
            return json.dumps(self.parts[0]).encode()
        if self.dialect is CHAT:
            events = [f"data: {data}\n\n" for data in (*map(json.dumps, self.parts), _DONE)]
        else:
            events = [f"event: {it.get('type')}\ndata: {json.dumps(it)}\n\n" for it in self.parts]
        return "".join(events).encode()

    def _joined(self, events: list[Json]) -> list[Json]:
        texts: dict[Hashable, tuple[Piece, list[str]]] = {}
        kept = []
        for event in events:
            pieces = list(self.dialect.pieces(event))
            begins_a_text = any(piece.channel not in texts for piece in pieces)
            for piece in pieces:
                texts.setdefault(piece.channel, (piece, []))[1].append(piece.holder[piece.field])
                piece.holder[piece.field] = ""
            if begins_a_text or not pieces or not self.dialect.is_only_pieces(event):
                kept.append(event)
        for first, fragments in texts.values():
            first.holder[first.field] = "".join(fragments)
        return kept


def _event_data(stream: str) -> list[str]:
    found = []
    for event in re.sub("\r\n?", "\n", stream).split("\n\n"):
        lines = [line[5:] for line in event.split("\n") if line.startswith("data:")]
        if data := "\n".join(lines).strip():
            found.append(data)
    return found
