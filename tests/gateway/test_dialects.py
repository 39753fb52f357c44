"""The providers' own clients, through the gateway."""

import json

import pytest

from pytest_skillbench.gateway.protocol import FaultInjection
from support.gateways import CALL_COST, served
from support.talking_model import Say


def chat(worker, text, stream):
    openai = pytest.importorskip("openai")
    client = openai.OpenAI(base_url=worker.url, api_key=worker.lane.stand_in).chat.completions
    request = {"model": "m", "messages": [{"role": "user", "content": text}]}
    if stream:
        with client.stream(**request) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = client.create(**request).choices[0].message
    return message.content, [json.loads(it.function.arguments) for it in message.tool_calls or ()]


def responses(worker, text, stream):
    openai = pytest.importorskip("openai")
    client = openai.OpenAI(base_url=worker.url, api_key=worker.lane.stand_in).responses
    if stream:
        with client.stream(model="m", input=text) as events:
            pieces = [event.delta for event in events if event.type.endswith(".delta")]
            reply = events.get_final_response()
    else:
        reply = client.create(model="m", input=text)
    arguments = [item.arguments for item in reply.output if item.type == "function_call"]
    assert not stream or "".join(pieces) == "".join([reply.output_text, *arguments])
    return reply.output_text, list(map(json.loads, arguments))


def messages(worker, text, stream):
    anthropic = pytest.importorskip("anthropic")
    url = worker.url.removesuffix("/v1")
    client = anthropic.Anthropic(base_url=url, api_key=worker.lane.stand_in).messages
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    if stream:
        with client.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = client.create(**request)
    return reply.content[0].text, [block.input for block in reply.content[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("client", [chat, responses, messages])
def test_a_tool_call_is_metered_and_replayed_with_the_new_path(worker, model, client, stream):
    old, new = "/tmp/skb-first/1a2b3c4d", "/tmp/skb-another/5e6f7a8b"
    model.script.append(Say(f"I will read {old}/é.md", {"path": f"{old}/skill/run.py"}))
    digest, calls = None, []
    for folder in (old, new):
        digest = worker.begin(digest, staging=folder)
        said = client(worker, f"Look at {folder}/skill", stream)
        assert said == (f"I will read {folder}/é.md", [{"path": f"{folder}/skill/run.py"}])
        tally = worker.end()
        assert (tally.failure, tally.metered) == (None, True)
        calls += tally.calls
    assert [call.served for call in calls] == ["live", "replayed"]
    assert len(model.heard) == 1
    for call in calls:
        assert (call.prompt_tokens, call.completion_tokens, call.cached_tokens) == (1000, 100, 400)
        assert call.cost == pytest.approx(CALL_COST)
    assert calls[0].recording_id == calls[1].recording_id
    assert calls[1].seconds is None

    worker.begin(digest, staging=new, injection=FaultInjection.GARBLE)
    assert client(worker, f"Look at {new}/skill", stream) == ("this is {not what was asked for", [])
    assert worker.end().failure.reason == "bad_model_reply"
    assert len(model.heard) == 1


@pytest.mark.slow
@pytest.mark.parametrize("client", [chat, responses, messages])
def test_a_stream_that_is_cut_off_is_asked_again_and_never_seen(worker, model, client):
    model.script += [Say("The first answer is cut off.", cut_off=True), Say("The second is whole.")]
    digest = worker.begin()
    assert client(worker, "Hello", stream=True) == ("The second is whole.", [])
    tally = worker.end()
    assert (served(tally), tally.calls[0].tries, tally.failure) == (["live"], 2, None)
    worker.begin(digest)
    assert client(worker, "Hello", stream=True) == ("The second is whole.", [])


def test_a_slow_stream_keeps_the_scanners_clock_going(worker, model):
    model.script += [Say("x" * 60, pause=0.1)]
    worker.begin()
    stream = worker.post(stream=True).text
    assert stream.startswith(": waiting\n\n")
    assert stream.endswith("data: [DONE]\n\n")
    assert worker.end().failure is None


def test_tokens_of_a_stream_are_asked_for_without_the_scanner_noticing(worker, model):
    worker.begin()
    assert '"choices": []' not in worker.post(stream=True).text
    assert '"choices": []' in worker.post(stream=True, stream_options={"include_usage": True}).text
    assert [call.prompt_tokens for call in worker.end().calls] == [1000, 1000]
