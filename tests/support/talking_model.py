"""A model on loopback that speaks all three APIs, streams in small pieces, and follows a script."""

import json
import time
from collections import deque
from dataclasses import dataclass, field

from support.model_server import JsonHandler, LoopbackServer

KEY = "sk-made-up-real-key-0123456789"
PROMPT_TOKENS, COMPLETION_TOKENS, CACHED_TOKENS = 1000, 100, 400


@dataclass
class Say:
    text: str | None = None
    """None says "answer N", where N counts the requests."""
    tool_input: dict | None = None
    finish: str = "stop"
    pause: float = 0.0
    """Between the events of a stream."""
    cut_off: bool = False
    after: object = None
    """An event to wait for."""


@dataclass
class Fail:
    status: int
    body: object = "No."
    headers: dict = field(default_factory=dict)


@dataclass
class Heard:
    method: str
    path: str
    headers: dict
    body: object
    at: float = field(default_factory=time.monotonic)


class TalkingModel(LoopbackServer):
    """Takes each answer from ``script``, and when that is empty from ``otherwise(heard)``."""

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"http://{self.host}/v1"
        self.keys = {KEY}
        self.script = deque()
        self.otherwise = lambda heard: Say()
        self.heard = []


class _Handler(JsonHandler):
    def answer(self):
        server, headers = self.server, {k.lower(): v for k, v in self.headers.items()}
        body = json.loads(self.read_body() or "null")
        server.heard.append(heard := Heard(self.command, self.path, headers, body))
        number = len(server.heard)
        key = headers.get("x-api-key") or headers.get("api-key") or headers["authorization"][7:]
        if key not in server.keys:
            step = Fail(401, {"error": {"message": f"Incorrect API key provided: {key}"}})
        else:
            step = server.script.popleft() if server.script else server.otherwise(heard)
        if isinstance(step, Fail):
            text = step.body if isinstance(step.body, str) else json.dumps(step.body)
            return self.send(step.status, {"Content-Type": "application/json"} | step.headers, text)
        if step.after is not None:
            step.after.wait(60)
        speak = _ROUTES.get(self.path.partition("?")[0].rpartition("/")[2])
        if speak is None:
            return self.send(200, {"Content-Type": "application/json"}, '{"data": []}')
        whole, events = speak(body, step, f"answer {number}" if step.text is None else step.text)
        if not body.get("stream"):
            return self.send(200, {"Content-Type": "application/json"}, json.dumps(whole))
        self.send(200, {"Content-Type": "text/event-stream; charset=utf-8"}, "")
        for event in events[: len(events) // 2] if step.cut_off else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = json.dumps(event) if event else "[DONE]"
            self.wfile.write(f"{name}data: {data}\n\n".encode())
            time.sleep(step.pause)
        return None

    def send(self, status, headers, text):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _chat(body, step, text):
    arguments = json.dumps(step.tool_input)
    call = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": ""}}
    message = {"role": "assistant", "content": text}
    deltas = [{"role": "assistant", "content": ""}, *({"content": it} for it in _pieces(text))]
    if step.tool_input:
        message["tool_calls"] = [call | {"function": {"name": "read", "arguments": arguments}}]
        calls = [call, *({"function": {"arguments": it}} for it in _pieces(arguments))]
        deltas += [{"tool_calls": [{"index": 0, **each}]} for each in calls]
    usage = {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": COMPLETION_TOKENS,
        "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    base = {"id": "chat_1", "created": 1, "model": body["model"]}
    chunk, end = base | {"object": "chat.completion.chunk"}, {"finish_reason": step.finish}
    events = [chunk | {"choices": [{"index": 0, "delta": each}]} for each in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, **end}]})
    if body.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    whole = {"object": "chat.completion", "choices": [{"index": 0, "message": message, **end}]}
    return base | whole | {"usage": usage}, [*events, {}]


def _responses(body, step, text):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    call = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": "read"}
    arguments = json.dumps(step.tool_input)
    base = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    output = [message | {"content": [part]}]
    events = [
        ("created", {"response": base | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": message | {"content": []}}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(("output_text.delta", place | {"delta": it, "logprobs": []}) for it in _pieces(text)),
    ]
    if step.tool_input:
        output.append(call | {"arguments": arguments})
        place = {"item_id": "fc_1", "output_index": 1}
        events.append(("output_item.added", place | {"item": call | {"arguments": ""}}))
        events += [
            ("function_call_arguments.delta", place | {"delta": it}) for it in _pieces(arguments)
        ]
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "output_tokens": COMPLETION_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    whole = base | {"status": "completed", "output": output, "usage": usage}
    if step.finish == "length":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    events.append((whole["status"], {"response": whole}))
    numbered = enumerate(events)
    return whole, [{"type": f"response.{k}", "sequence_number": n, **v} for n, (k, v) in numbered]


def _messages(body, step, text):
    blocks = [({"type": "text", "text": text}, {"text": ""}, "text_delta", "text", text)]
    if step.tool_input:
        tool = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": step.tool_input}
        arguments = json.dumps(step.tool_input)
        blocks.append((tool, {"input": {}}, "input_json_delta", "partial_json", arguments))
    usage = {
        "input_tokens": PROMPT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "output_tokens": 1,
    }
    base = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    events = [{"type": "message_start", "message": base | {"content": [], "usage": usage}}]
    for index, (block, empty, kind, name, whole) in enumerate(blocks):
        start = {"type": "content_block_start", "index": index, "content_block": block | empty}
        delta = {"type": "content_block_delta", "index": index}
        events += [start, *(delta | {"delta": {"type": kind, name: it}} for it in _pieces(whole))]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"stop": "end_turn", "content_filter": "refusal", "length": "max_tokens"}
    end = {"stop_reason": reasons[step.finish]}
    used = {"output_tokens": COMPLETION_TOKENS}
    events += [{"type": "message_delta", "delta": end, "usage": used}, {"type": "message_stop"}]
    return base | end | {"content": [each[0] for each in blocks], "usage": usage | used}, events


_ROUTES = {"completions": _chat, "responses": _responses, "messages": _messages}
