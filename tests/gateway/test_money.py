"""What calls cost, and how far a budget can be overshot."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_skillbench.gateway.dialects import CHAT, MESSAGES, RESPONSES
from pytest_skillbench.model.calls import Price, cost_of, list_rates
from support.gateways import CALL_COST, eventually, gateway_to
from support.talking_model import Fail, Say

PRICE = Price(prompt=1e6, completion=10e6, cached=0.1e6)
PARTS = {"cached_tokens": 40, "cache_write_tokens": 20}


@pytest.mark.parametrize(
    ("dialect", "usage", "cost"),
    [
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": PARTS}, 79),
        (RESPONSES, {"input_tokens": 100, "output_tokens": 1, "input_tokens_details": PARTS}, 79),
        (MESSAGES, {"input_tokens": 4, "output_tokens": 1, "cache_creation_input_tokens": 8}, 24),
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 105}, 150),
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": None}, 110),
        (CHAT, {"prompt_tokens": 5, "completion_tokens": 1, "prompt_tokens_details": PARTS}, 15),
        *((CHAT, {"prompt_tokens": it, "completion_tokens": 1}, None) for it in (-1, "9", 1e30)),
        *((CHAT, it, None) for it in (None, {}, "many", [1])),
    ],
)
def test_tokens_are_read_and_priced_with_cache_writes(dialect, usage, cost):
    assert cost_of(dialect.tokens([{"usage": usage}]), PRICE.rates()) == cost


@pytest.mark.parametrize(
    ("model", "url", "prompt"),
    [
        ("gpt-4o-mini", "https://api.openai.com/v1", 0.15),
        ("openai/gpt-4o-mini", "http://proxy.example/v1", 0.15),
        ("us.anthropic.claude-sonnet-4-5", "https://bedrock-mantle.us-east-2.api.aws", 3),
        ("mistral-large-latest", "http://localhost:11434/v1", None),
        ("gpt-oss:20b", "http://localhost:11434/v1", None),
        ("unheard-of", "https://api.openai.com/v1", None),
    ],
)
def test_a_known_model_has_a_list_price_unless_it_may_be_your_own_copy(model, url, prompt):
    price = Price.listed(model, url)
    assert (price and price.prompt) == prompt


def test_each_call_is_priced_as_the_model_that_it_names(worker):
    worker.begin()
    for name in ("m", "gpt-4o-mini", "unheard-of"):
        worker.post(model=name)
    calls = worker.end().calls
    listed = cost_of(calls[1].tokens, list_rates("gpt-4o-mini", None))
    assert listed == pytest.approx((600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)
    assert [it.model for it in calls] == ["m", "gpt-4o-mini", "unheard-of"]
    assert [it.cost for it in calls] == [pytest.approx(CALL_COST), listed, None]


@pytest.mark.parametrize("short_replies", [0, 1])
def test_a_budget_is_overshot_by_one_call_however_long_the_replies(model, short_replies):
    def long_reply(heard):
        time.sleep(0.05)
        usage = {"prompt_tokens": 0, "completion_tokens": 8000}
        return Fail(200, {"choices": [{"message": {"content": "Safe."}}], "usage": usage})

    model.script += [Say()] * short_replies
    model.otherwise = long_reply
    with gateway_to(model, budget=2.5 * 0.8) as worker, ThreadPoolExecutor(16) as pool:
        worker.begin()
        list(pool.map(worker.post, "abcdefghijklmnop"))
        tally = worker.end()
        assert worker.lane.admit().reason == "budget"
    assert (tally.failure.outcome, tally.failure.reason) == ("not_scanned", "budget")
    assert "is spent" in tally.stop
    assert len(model.heard) == short_replies + 3


def test_calls_go_out_together_while_the_budget_has_room(model):
    answer = threading.Event()
    model.script += [Say(), *[Say(after=answer)] * 8]
    with gateway_to(model, budget=10) as worker, ThreadPoolExecutor(9) as pool:
        worker.begin()
        asked = pool.map(worker.post, "abcdefghi")
        eventually(lambda: len(model.heard) == 9)
        answer.set()
        assert all(each.ok for each in asked)
