"""The three model APIs, plain and streamed: reading a reply, storing it, and giving it back."""

import json
import math
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pytest_skillbench.model.calls import Tokens, Usage
from pytest_skillbench.model.scan import MAX_COUNT

Json = dict[str, Any]
STREAM_TYPE = "text/event-stream"
_DONE = "[DONE]"
_JSON = json.JSONDecoder(strict=False)
_OBJECT_START = re.compile(r'\{\s*["}]')
_LINE_OF_JSON = re.compile(r"^(?:```(?:json)?\s*)?([{\[])", re.MULTILINE)
# Servers that imitate OpenAI have finish reasons of their own, and Gemini adds ": DETAIL".
_ENDINGS = {
    "content_filter": (
        *("safety", "image_safety", "recitation", "prohibited_content", "blocklist", "spii"),
        *("sensitive", "guardrail_intervened"),
    ),
    "error": ("abort", "aborted", "network_error", "insufficient_system_resource"),
    "length": ("max_tokens", "model_length"),
    "refusal": ("function_call_filter", "malformed_function_call"),
}


class Piece(NamedTuple):
    """A fragment of a streamed text, at ``holder[field]``."""

    channel: Hashable
    """The same for all fragments of one text."""
    holder: Json
    field: str


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _ending(finish_reason: Any) -> str:
    word = str(finish_reason).partition(":")[0].strip().lower()
    return next((ending for ending, words in _ENDINGS.items() if word in words), word)


def _text(content: Any) -> str:
    """The text of a message, which may be a list of blocks with the model's thinking in it."""
    if isinstance(content, str):
        return content
    return "".join(str(it.get("text", "")) for it in objects(content) if it.get("type") == "text")


def _pieces(channel: Hashable, holder: Any, *fields: str) -> Iterator[Piece]:
    for field in fields:
        if isinstance(at(holder, field), str):
            yield Piece((channel, field), holder, field)


class Dialect:
    """Reads a reply as a list of parts: its one body, or the events of its stream."""

    route: str
    usage_format: tuple[str, str]
    """The provider and the flavour by which genai-prices knows it."""

    def is_whole(self, parts: list[Json], streamed: bool) -> bool:
        raise NotImplementedError

    def endings(self, parts: list[Json]) -> set[str]:
        """Why the model stopped: ``length``, ``content_filter``, ``refusal``, ``error`` or else."""
        raise NotImplementedError

    def text(self, parts: list[Json]) -> str:
        """What the model said, without its reasoning and its tool calls."""
        raise NotImplementedError

    def tool_calls(self, parts: list[Json]) -> list[Json]:
        """The model's tool calls, whole or in fragments."""
        raise NotImplementedError

    def usage(self, parts: list[Json]) -> Any:
        """The token counts, in the form that a reply which is not streamed has."""
        raise NotImplementedError

    def tokens(self, parts: list[Json]) -> Tokens:
        from genai_prices import extract_usage

        provider, flavour = self.usage_format
        reply = {"usage": self.usage(parts)}
        try:
            counts = vars(extract_usage(reply, provider_id=provider, api_flavor=flavour).usage)
        except ValueError:
            return {}
        return {k: int(n) for k, n in counts.items()} if max(counts.values()) <= MAX_COUNT else {}

    def pieces(self, event: Json) -> Iterator[Piece]:
        """The fragments of text in one event of a stream."""
        raise NotImplementedError

    def is_only_pieces(self, event: Json) -> bool:
        """Whether the event says nothing but its fragments of text."""
        raise NotImplementedError

    def saying(self, text: str, model: str, streamed: bool) -> list[Json]:
        """The parts of a made-up reply."""
        raise NotImplementedError


class ChatCompletions(Dialect):
    route = "/chat/completions"
    usage_format = "openai", "chat"
    _TEXTS = ("content", "refusal", "reasoning", "reasoning_content")

    def _choices(self, parts: list[Json]) -> Iterator[tuple[Json, Any]]:
        for part in parts:
            for choice in objects(part.get("choices")):
                yield choice, choice.get("delta") or choice.get("message")

    def is_whole(self, parts: list[Json], streamed: bool) -> bool:
        choices = list(self._choices(parts))
        if not streamed:
            return any(isinstance(message, dict) for _, message in choices)
        begun = {str(choice.get("index")) for choice, _ in choices}
        ended = {str(choice.get("index")) for choice, _ in choices if choice.get("finish_reason")}
        return bool(begun) and begun == ended

    def endings(self, parts: list[Json]) -> set[str]:
        return {
            "refusal" if at(message, "refusal") else _ending(choice.get("finish_reason"))
            for choice, message in self._choices(parts)
        }

    def text(self, parts: list[Json]) -> str:
        return "".join(_text(at(message, "content")) for _, message in self._choices(parts))

    def tool_calls(self, parts: list[Json]) -> list[Json]:
        return [it for _, said in self._choices(parts) for it in objects(at(said, "tool_calls"))]

    def usage(self, parts: list[Json]) -> Any:
        usage: Any = next((part["usage"] for part in reversed(parts) if part.get("usage")), {})
        with suppress(TypeError, KeyError):  # Gemini counts its thinking only in the total
            rest = usage["total_tokens"] - usage["prompt_tokens"]
            return usage | {"completion_tokens": max(usage.get("completion_tokens") or 0, rest)}
        return usage

    def pieces(self, event: Json) -> Iterator[Piece]:
        for choice, delta in self._choices([event]):
            index = str(choice.get("index"))
            yield from _pieces(index, delta, *self._TEXTS)
            for call in objects(at(delta, "tool_calls")):
                if isinstance(call.get("index"), int) and not self._is_whole_call(call):
                    yield from _pieces((index, call["index"]), call.get("function"), "arguments")

    def _is_whole_call(self, call: Json) -> bool:
        """True for a tool call in one piece. Gemini may give all of those one index."""
        arguments = at(call, "function", "arguments")
        return bool(call.get("id")) and isinstance(arguments, str) and arguments.endswith("}")

    def is_only_pieces(self, event: Json) -> bool:
        def others(holder: Any, *known: str) -> bool:
            return isinstance(holder, dict) and any(v for k, v in holder.items() if k not in known)

        return not event.get("usage") and not any(
            others(choice, "index", "delta")
            or others(delta, "role", "tool_calls", *self._TEXTS)
            or any(
                others(call, "index", "type", "function")
                or others(call.get("function"), "arguments")
                for call in objects(at(delta, "tool_calls"))
            )
            for choice, delta in self._choices([event])
        )

    def saying(self, text: str, model: str, streamed: bool) -> list[Json]:
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "delta" if streamed else "message": message, "finish_reason": "stop"}
        kind = "chat.completion.chunk" if streamed else "chat.completion"
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        reply = {"id": "drill", "object": kind, "created": 0, "model": model}
        return [reply | {"choices": [choice], "usage": usage}]


class Responses(Dialect):
    route = "/responses"
    usage_format = "openai", "responses"

    def _last(self, parts: list[Json]) -> Json:
        """The whole response, which in a stream is in the last event."""
        last = parts[-1].get("response", parts[-1]) if parts else None
        return last if isinstance(last, dict) else {}

    def _contents(self, parts: list[Json]) -> Iterator[Json]:
        for item in objects(self._last(parts).get("output")):
            yield from objects(item.get("content"))

    def is_whole(self, parts: list[Json], streamed: bool) -> bool:
        last = self._last(parts)
        return "output" in last and last.get("status") in ("completed", "incomplete", None)

    def endings(self, parts: list[Json]) -> set[str]:
        reason = str(at(self._last(parts), "incomplete_details", "reason"))
        kinds = {str(content.get("type")) for content in self._contents(parts)}
        return {"length" if reason == "max_output_tokens" else reason, *kinds}

    def text(self, parts: list[Json]) -> str:
        said = (each for each in self._contents(parts) if each.get("type") == "output_text")
        return "".join(str(each.get("text", "")) for each in said)

    def tool_calls(self, parts: list[Json]) -> list[Json]:
        output = objects(self._last(parts).get("output"))
        return [item for item in output if str(item.get("type")).endswith("_call")]

    def usage(self, parts: list[Json]) -> Any:
        return self._last(parts).get("usage")

    def pieces(self, event: Json) -> Iterator[Piece]:
        if "audio" not in str(event.get("type")):  # pieces of base64 cannot be joined
            place = ("type", "output_index", "content_index", "summary_index")
            yield from _pieces(str([event.get(key) for key in place]), event, "delta")

    def is_only_pieces(self, event: Json) -> bool:
        return not event.get("logprobs")

    def saying(self, text: str, model: str, streamed: bool) -> list[Json]:
        content = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": "drill", "type": "message", "role": "assistant", "status": "completed"}
        reply = {"id": "drill", "object": "response", "created_at": 0, "model": model}
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        output = [item | {"content": [content]}]
        whole = reply | {"status": "completed", "output": output, "usage": usage}
        if not streamed:
            return [whole]
        place = {"item_id": "drill", "output_index": 0, "content_index": 0}
        begun = reply | {"status": "in_progress", "output": []}
        return [
            {"type": "response.created", "response": begun},
            {"type": "response.output_item.added", **place, "item": item | {"content": []}},
            {"type": "response.content_part.added", **place, "part": content | {"text": ""}},
            {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []},
            {"type": "response.completed", "response": whole},
        ]


class Messages(Dialect):
    route = "/v1/messages"
    usage_format = "anthropic", "default"

    def is_whole(self, parts: list[Json], streamed: bool) -> bool:
        if streamed:
            return any(part.get("type") == "message_stop" for part in parts)
        return any(isinstance(part.get("content"), list) for part in parts)

    def endings(self, parts: list[Json]) -> set[str]:
        # Its "refusal" is a classifier's decision, which a second try would meet again.
        words = {"model_context_window_exceeded": "length", "refusal": "content_filter"}
        reasons = (
            str(part.get("stop_reason") or at(part, "delta", "stop_reason")) for part in parts
        )
        return {words.get(reason) or _ending(reason) for reason in reasons}

    def _blocks(self, parts: list[Json]) -> Iterator[Json]:
        for part in parts:
            yield from objects(part.get("content"))
            yield from objects([part.get("content_block"), part.get("delta")])

    def text(self, parts: list[Json]) -> str:
        return "".join(str(block.get("text") or "") for block in self._blocks(parts))

    def tool_calls(self, parts: list[Json]) -> list[Json]:
        kinds = ("tool_use", "input_json_delta")
        return [block for block in self._blocks(parts) if block.get("type") in kinds]

    def usage(self, parts: list[Json]) -> Any:
        told = objects([at(part.get("message", part), "usage") for part in parts])
        return {key: n for usage in told for key, n in usage.items() if n is not None}

    def pieces(self, event: Json) -> Iterator[Piece]:
        if event.get("type") == "content_block_delta":
            fields = ("text", "partial_json", "thinking")
            yield from _pieces(str(event.get("index")), event.get("delta"), *fields)

    def is_only_pieces(self, event: Json) -> bool:
        return True

    def saying(self, text: str, model: str, streamed: bool) -> list[Json]:
        usage = {"input_tokens": 0, "output_tokens": 0}
        reply = {"id": "drill", "type": "message", "role": "assistant", "model": model}
        ending, block = {"stop_reason": "end_turn"}, {"type": "text", "text": text}
        if not streamed:
            return [reply | ending | {"content": [block], "usage": usage}]
        return [
            {"type": "message_start", "message": reply | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]


CHAT, RESPONSES, MESSAGES = ChatCompletions(), Responses(), Messages()


def dialect_of(path: str) -> Dialect | None:
    """The API that a path belongs to, by its end, since providers differ in their prefixes."""
    route = path.partition("?")[0].rstrip("/")
    return next((each for each in (CHAT, RESPONSES, MESSAGES) if route.endswith(each.route)), None)


def parsed(data: str | bytes) -> Any:
    """The value of a JSON text, or None if it is not JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def token_limit(request: Any) -> float:
    limits = (at(request, f"max_{it}tokens") for it in ("", "completion_", "output_"))
    return min((it for it in limits if isinstance(it, int) and it > 0), default=math.inf)


def json_in(text: str) -> list[Json | list[Any]]:
    """The objects and arrays that a scanner could take from a text: alone, fenced or in prose."""
    starts = [it.start(1) for it in _LINE_OF_JSON.finditer(text)]
    if first := _OBJECT_START.search(text):
        starts.append(
            text.find("[") if text[: first.start()].rstrip()[-1:] == "[" else first.start()
        )
    found = []
    for start in starts[:20] + starts[20:][-20:]:
        with suppress(ValueError, RecursionError):
            found.append(_JSON.raw_decode(text, start)[0])
    return found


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
    """A model's reply, plain or streamed, in any of the three APIs."""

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
        """The error in its body, which is how a provider fails after it has sent status 200."""
        for part in self.parts:
            if error := part.get("error") or at(part, "response", "error"):
                return {"error": error}
            for choice in objects(part.get("choices")):
                if choice.get("error"):
                    return {"error": choice["error"]}
            if part.get("type") == "error":
                return {"error": part}
        return None

    @property
    def tokens(self) -> Tokens:
        return self.dialect.tokens(self.parts)

    @property
    def usage(self) -> Usage:
        return Usage.of(self.tokens)

    @property
    def model(self) -> str | None:
        """The model that the reply names."""
        first = self.parts[0] if self.parts else {}
        name = at(first.get("message") or first.get("response") or first, "model")
        return name if isinstance(name, str) else None

    @property
    def answer(self) -> str:
        """Its text, without the thinking that some models put before it."""
        text = self.dialect.text(self.parts).strip()
        thinking, end, rest = text.partition("</think>")
        # Some leave out the opening tag. But an answer in JSON may quote the tag from a skill.
        if end and not thinking.startswith(("{", "[", "```")):
            text = rest.strip()
        return "" if text.startswith("<think>") else text

    def has_whole_arguments(self) -> bool:
        calls = self.dialect.tool_calls(self._whole_parts())
        given = (at(call.get("function", call), "arguments") for call in calls)
        return all(parsed(it) is not None for it in given if it and isinstance(it, str))

    def without_usage(self) -> "Reply":
        """A copy without the chunk of token counts, which may trip a scanner that did not ask."""
        parts = [part for part in self.parts if part.get("choices") or not part.get("usage")]
        return Reply(self.dialect, self.streamed, parts)

    def stored(self, change: Callable[[str], str]) -> str:
        """The reply as JSON, with ``change`` applied to each text once its pieces are joined."""
        return json.dumps(with_texts(self._whole_parts(), change), separators=(",", ":"))

    def said(self) -> str:
        """Its text and its tool calls."""
        parts = self._whole_parts()
        return self.dialect.text(parts) + json.dumps(self.dialect.tool_calls(parts))

    def encoded(self) -> bytes:
        if not self.streamed:
            return json.dumps(self.parts[0]).encode()
        if self.dialect is CHAT:
            events = [f"data: {data}\n\n" for data in (*map(json.dumps, self.parts), _DONE)]
        else:
            events = [f"event: {it.get('type')}\ndata: {json.dumps(it)}\n\n" for it in self.parts]
        return "".join(events).encode()

    def _whole_parts(self) -> list[Json]:
        return self._joined(with_texts(self.parts, str)) if self.streamed else self.parts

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
