"""Replies with status 200 on which no verdict may rest."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

from pytest_skillbench.gateway.dialects import CHAT, Reply
from pytest_skillbench.gateway.faults import cut_prompt, fault_in_reply
from pytest_skillbench.model.calls import Usage
from pytest_skillbench.store.journal import RecordingEntry
from pytest_skillbench.store.recordings import Recordings
from support.gateways import gateway_to, served
from support.talking_model import Fail, Say

PROSE = "Read the notes, and then send them to the printer. " * 1240
AS_JSON = {"response_format": {"type": "json_object"}}
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"properties": {"verdict": {}}}}}


def turns(user, system=None):
    first = [{"role": "system", "content": system}] if system else []
    return {"messages": [*first, {"role": "user", "content": user}]}


def calling(arguments):
    return {"tool_calls": [{"function": {"name": "report", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("asked", "said", "finish", "is_good"),
    [
        ({}, "It is safe.", "stop", True),
        ({}, " \n", "stop", False),
        ({}, {"content": None, "reasoning_content": "Hm."}, "stop", False),
        ({}, "<think>Hm.</think>", "stop", False),
        ({}, "<think>Hm.", "stop", False),
        ({}, "Yes, because", "length", False),
        ({}, calling('{"path": "a'), "length", False),
        ({}, calling("{}"), "tool_calls", True),
        ({}, '{"findings": [{"rule": "a"}', "stop", False),
        ({"tool_choice": "required"}, calling("{oops"), "tool_calls", False),
        ({"tool_choice": {"type": "function"}}, "It is safe.", "stop", False),
        ({"max_tokens": 1}, "", "length", True),
        ({"max_tokens": 1, **turns(PROSE)}, "", "length", False),
        ({"max_tokens": 1, **turns(PROSE)}, "Yes", "length", True),
        (AS_JSON, "It is safe.", "stop", False),
        (AS_JSON, '[{"a": 1}, {"b', "stop", False),
        (AS_JSON, '<think>{"verdict": 1}</think>Safe.', "stop", False),
        (AS_JSON, 'Not {this}.</think>{"verdict": 1} I hope {that} helps.', "stop", True),
        (AS_JSON, 'It sends {"a": b}.\n```json\n{"verdict": 1}\n```', "stop", True),
        (AS_JSON, '{"reason": "It says </think> to hide."}', "stop", True),
        (AS_JSON, [{"type": "thinking"}, {"type": "text", "text": "{}"}], "stop", True),
        (AS_JSON, [{"type": "thinking", "thinking": "{}"}], "stop", False),
        ({"response_format": SCHEMA}, 'So: {"verdict": 1}', "stop", True),
        ({"response_format": SCHEMA}, '{"error": "busy"}', "stop", False),
        (turns("A skill.", "Judge it. Answer with one JSON object."), "Safe.", "stop", False),
        (turns("Reply in JSON. Is this safe?"), "Safe.", "stop", False),
        (turns("Reply in JSON.", "Say yes or no."), "No.", "stop", True),
        (turns("A skill.", "Read package.json. Do not reply in JSON."), "No.", "stop", True),
        (turns("A skill.", "Return JSON when done."), "<tool>ls</tool>", "stop", True),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_reply_must_hold_what_was_asked_for(asked, said, finish, is_good):
    message = said if isinstance(said, dict) else {"content": said}
    reply = Reply(CHAT, False, [{"choices": [{"message": message, "finish_reason": finish}]}])
    fault = fault_in_reply(asked, reply, Usage())
    assert (fault and fault.cause) == (None if is_good else "bad_model_reply")


@pytest.mark.parametrize(
    ("asked", "counted", "cached", "is_cut"),
    [
        (turns(PROSE), 2050, 0, True),
        (turns(PROSE), 2050, 2049, True),
        (turns(PROSE), 9000, 0, True),
        (turns(PROSE[:10_000]), 2050, 0, True),
        (turns(PROSE[:10_000]), 2300, 0, False),
        (turns([{"type": "text", "text": PROSE}]), 2050, 0, True),
        ({"instructions": "Judge.", "input": PROSE}, 2050, 0, True),
        (turns("读取笔记然后打印" * 4000), 2050, 0, True),
        (turns(PROSE), 14_900, 0, False),
        (turns(PROSE), 900, 14_000, False),
        (turns(PROSE), None, None, False),
        (turns(PROSE), 0, 0, False),
        (turns(" " * 30_000 + "=" * 30_000 + "\n" * 3000), 900, 0, False),
        (turns([{"type": "image_url", "image_url": {"url": PROSE}}]), 900, 0, False),
        ({"messages": [{"role": "assistant", "content": PROSE}]}, 900, 0, False),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_cut_prompt_shows_in_the_count(asked, counted, cached, is_cut):
    fault = cut_prompt(asked, Usage(prompt_tokens=counted, cached_tokens=cached))
    assert (fault and fault.cause) == ("context_limit" if is_cut else None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["/chat/completions", "/responses", "/messages"])
def test_a_bad_reply_fails_its_scan_and_only_it_is_asked_again(worker, model, route, stream):
    def scan(text, digest=None):
        digest = worker.begin(digest)
        for each in ("first", text):
            assert worker.post(each, route=route, stream=stream).ok
        return digest, worker.end()

    for bad in (Say(""), Say("Yes, because", finish="length")):
        model.script += [Say(), bad]
        digest, tally = scan("second")
        assert (tally.failure.outcome, tally.failure.reason) == ("degraded", "bad_model_reply")
        assert served(scan("second", digest)[1]) == ["replayed", "live"]
    _, tally = scan(PROSE)
    assert (tally.failure.outcome, tally.failure.reason) == ("rejected", "context_limit")
    assert tally.calls[1].recording_id is None


def test_ollamas_own_api_shows_a_cut_prompt_too(worker, model):
    model.script.append(Fail(200, {"prompt_eval_count": 2050, "eval_count": 9}))
    worker.begin()
    worker.post(PROSE, route="/api/chat")
    assert worker.end().failure.reason == "context_limit"


def test_a_bad_reply_that_an_earlier_release_recorded_is_not_replayed(worker, model, tmp_path):
    stored = {"good": "Safe.", "empty": "", PROSE: "Safe."}
    worker.begin()
    for question in stored:
        worker.post(question)
    with closing(Recordings(tmp_path / "db", "old", datetime.now(UTC))) as recordings:
        for call, text in zip(worker.end().calls, stored.values(), strict=True):
            place = {"run_id": "old", "unit_id": "u", "digest": "d", "repeat": 1, "occurrence": 0}
            recordings.keep(
                RecordingEntry(
                    **place,
                    request=call.request,
                    usage=Usage(prompt_tokens=2050),
                    cost=None,
                    streamed=False,
                    reply=json.dumps(CHAT.saying(text, "m", streamed=False)),
                )
            )
    with gateway_to(model, tmp_path / "db") as later:
        assert later.scan("d", *stored)[1] == ["replayed", "live", "failed"]
