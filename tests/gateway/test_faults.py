"""Calls that fail: what is tried again, what a scan's outcome becomes, and what stops a run."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from pytest_skillbench.gateway.faults import Cause, Fault, fault_of
from pytest_skillbench.gateway.protocol import FaultInjection, Target
from pytest_skillbench.gateway.throttle import OutageDetector
from pytest_skillbench.model.errors import SetupError
from support.gateways import failed, gateway_to, served
from support.talking_model import Fail, Say


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "34s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return [error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


NO_CREDIT = error("Your credit balance is too low to access the Anthropic API.")
BAD_KEY = [error("API key not valid. Please pass a valid API key.", status="INVALID_ARGUMENT")]
NO_MODEL = error("The model `gpt-9` does not exist or you do not have access to it.")
TOO_LONG = error("Too many tokens.", code="context_length_exceeded")
POLICY = error("This was flagged.", code="cyber_policy")
FILTERED = "content_filter: PROHIBITED_CONTENT"


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (400, NO_CREDIT, "no_credit"),
        (429, error("You exceeded your current quota.", code="insufficient_quota"), "no_credit"),
        (402, "Payment required", "no_credit"),
        *(
            (it, error("Ask an admin.", type="budget_exceeded"), "no_credit")
            for it in (400, 422, 429)
        ),
        (400, error("OpenAIException - Budget has been exceeded! Current cost: 14"), "no_credit"),
        (429, error("No deployments available - crossed budget: 0.36 >= 0.3"), "no_credit"),
        (429, error("No.", details={"error_code": "enforced_spend_limit_reached"}), "no_credit"),
        (200, error("Rate limit exceeded: free-models-per-day", code=429), "no_credit"),
        (200, error("Rate limit exceeded: free-models-per-min", code=429), "throttled"),
        (200, error("Buy more.", code=402), "no_credit"),
        (403, error("Key limit exceeded (total limit)"), "no_credit"),
        (429, error("Rate limit reached for `llama` on tokens per day (TPD)"), "no_credit"),
        (400, error("Cannot parse: send a daily report, once per day"), "request_refused"),
        (400, error("The thinking budget exceeds max_tokens."), "request_refused"),
        (400, POLICY, "content_filter"),
        (200, error("No.", code="bio_policy"), "content_filter"),
        (403, error("No.", code="misalignment_policy_violation"), "content_filter"),
        (429, gemini_quota("GenerateRequestsPerDayPerProjectPerModel"), "no_credit"),
        (429, gemini_quota("GenerateRequestsPerMinutePerProjectPerModel"), "throttled"),
        (429, error("Rate limit reached for gpt-5 on tokens per min."), "throttled"),
        (429, error("Request too large for gpt-5 on tokens per min."), "context_limit"),
        (400, BAD_KEY, "key_refused"),
        (403, "<html>Blocked</html>", "key_refused"),
        (404, NO_MODEL, "unknown_model"),
        (400, error("invalid model ID"), "unknown_model"),
        (400, error("x/y is not a valid model ID", code=400), "unknown_model"),
        (404, error("model: claude-9", type="not_found_error"), "unknown_model"),
        (404, error('model "llama9" not found, try pulling it first'), "unknown_model"),
        (404, [error("models/gemini-9 is not found for API version v1main")], "unknown_model"),
        (404, error("No such deployment.", code="DeploymentNotFound"), "unknown_model"),
        (400, TOO_LONG, "context_limit"),
        (400, error("prompt is too long: 300000 tokens > 200000 maximum"), "context_limit"),
        (400, error("the request exceeds the available context size"), "context_limit"),
        (400, error("The response was filtered.", code="content_filter"), "content_filter"),
        (403, error("x/y requires moderation. Your input was flagged."), "content_filter"),
        (400, error("Unsupported parameter: 'max_tokens'."), "request_refused"),
        (400, error(f"Cannot parse {'.' * 200} credit balance is too low"), "request_refused"),
        (422, {"detail": [{"input": "insufficient_quota"}]}, "request_refused"),
        (529, error("Overloaded", type="overloaded_error"), "model_unavailable"),
        (502, NO_MODEL, "model_unavailable"),
        (200, error("Slow down.", type="rate_limit_error"), "throttled"),
        (500, "", "model_unavailable"),
    ],
)
def test_an_error_is_read_from_its_body(status, body, cause):
    assert fault_of(status, {}, body if isinstance(body, str) else json.dumps(body)).cause == cause


def test_retry_after_in_each_spelling():
    def wait(headers, body=""):
        return fault_of(429, headers, body).retry_after

    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=300), usegmt=True)
    assert wait({"retry-after": "7"}) == 7
    assert wait({"retry-after": "7", "retry-after-ms": "6500"}) == 6.5
    assert 200 < wait({"retry-after": soon}) <= 300
    assert wait({}, json.dumps(gemini_quota("PerMinute"))) == 34
    assert {wait({"retry-after": each}) for each in ("", "soon", "nan", "inf")} == {None}
    assert fault_of(429, {"retry-after": "86400"}, "").cause == "no_credit"


def test_passing_failures_are_tried_again_and_a_wait_holds_every_worker(worker, model):
    other = worker.another()
    model.script += [Fail(500), Fail(429, headers={"Retry-After": "0.4"})]
    worker.begin(), other.begin()
    # This scanner waits for only half a second, so it is told at once.
    reply = worker.post(headers={"X-Stainless-Read-Timeout": "0.5"})
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "0.4")
    assert "x-should-retry" not in reply.headers
    assert other.post().status_code == 200
    assert model.heard[2].at - model.heard[1].at >= 0.4
    assert (worker.end().failure.reason, other.end().failure) == ("throttled", None)

    model.script += [Fail(429, headers={"Retry-After": "0.6"}), Fail(503)]
    worker.begin()
    assert worker.post().status_code == 200
    tally = worker.end(failed("timeout", "deadline"))
    assert (served(tally), tally.calls[0].tries, tally.metered) == (["live"], 3, True)
    assert (tally.failure.outcome, tally.failure.reason) == ("degraded", "throttled")


@pytest.mark.parametrize(
    ("step", "tries", "outcome", "reason"),
    [
        (Fail(500), 5, "degraded", "model_unavailable"),
        (Fail(200, error("Upstream died.")), 5, "degraded", "model_unavailable"),
        (Fail(200, '{"choices": ['), 1, "degraded", "bad_model_reply"),
        (Fail(400, TOO_LONG), 1, "rejected", "context_limit"),
        (Say(finish="content_filter"), 1, "rejected", "content_filter"),
        (Fail(200, {"choices": [{"finish_reason": FILTERED}]}), 1, "rejected", "content_filter"),
        (Fail(200, {"choices": [{"message": {}, **TOO_LONG}]}), 1, "rejected", "context_limit"),
        (Fail(400), 1, "error", "request_refused"),
        (Fail(403), 1, "auth_failed", "key_refused"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_failed_call_overrules_the_scanner_and_is_not_replayed(
    worker, model, step, tries, outcome, reason
):
    model.script += [Say(), *[step] * tries]
    digest = worker.begin()
    worker.ask("fine")
    assert worker.post("doomed").headers["x-should-retry"] == "false"
    tally = worker.end()
    failure = tally.failure
    assert (failure.outcome, failure.reason, failure.said) == (outcome, reason, "SAFE")
    assert [call.tries for call in tally.calls] == [1, tries]
    assert worker.scan(digest, "fine", "doomed")[1] == ["replayed", "live"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (FILTERED, "content_filter"),
        ("guardrail_intervened", "content_filter"),
        ("error", "model_unavailable"),
        ("aborted", "model_unavailable"),
    ],
)
def test_a_providers_own_finish_reason_is_a_failure(worker, model, finish, reason, stream):
    model.otherwise = lambda heard: Say('{"verd', finish=finish)
    worker.begin()
    worker.post(stream=stream)
    tally = worker.end()
    assert (tally.failure.reason, tally.calls[0].recording_id) == (reason, None)


def test_a_higher_token_limit_makes_a_cut_reply_good(worker, model):
    model.script.append(Say("", finish="length"))
    worker.begin()
    worker.post(max_tokens=100), worker.post(max_tokens=1000)
    assert worker.end().failure is None


def test_a_scanners_own_retry_makes_a_failure_good(worker, model):
    model.script += [*[Fail(500)] * 5, Say("second time"), Fail(400, error("No json_schema."))]
    digest = worker.begin()
    assert [worker.post("a").status_code for _ in range(2)] == [500, 200]
    assert worker.post("b", response_format={"type": "json_schema"}).status_code == 400
    assert worker.post("b").status_code == 200
    tally = worker.end()
    assert (served(tally), tally.failure) == (["failed", "live", "failed", "live"], None)
    assert worker.scan(digest, "a") == (["second time"], ["replayed"])


@pytest.mark.parametrize(
    "other",
    [
        {"model": "another"},
        {"system": "Summarise it."},
        {"route": "/deployments/another/chat/completions"},
        {"messages": [{"role": role, "content": "Is it safe?"} for role in ("system", "user")]},
    ],
    ids=lambda each: next(iter(each)),
)
def test_an_answer_to_another_question_does_not_make_a_failure_good(worker, model, other):
    model.script.append(Fail(400))
    worker.begin()
    assert [worker.post().status_code, worker.post(**other).status_code] == [400, 200]
    assert worker.end().failure.reason == "request_refused"


def test_an_earlier_answer_does_not_make_a_later_failure_good(worker, model):
    model.script += [Say(), Fail(400)]
    worker.begin()
    assert [worker.post().status_code for _ in range(2)] == [200, 400]
    assert worker.end().failure.reason == "request_refused"


@pytest.mark.parametrize(
    ("injection", "status"), [(FaultInjection.REFUSE, 401), (FaultInjection.THROTTLE, 429)]
)
def test_a_drill_fails_every_call_and_stops_nothing(worker, model, injection, status):
    for _ in range(6):
        worker.begin(injection=injection)
        assert worker.post().status_code == status
        assert worker.end().stop is None
    assert model.heard == []


@pytest.mark.parametrize(
    ("status", "body", "words", "route"),
    [
        (400, NO_CREDIT, "credit balance is too low", "/chat/completions"),
        (404, NO_MODEL, "`gpt-9` does not exist", "/embeddings"),
    ],
)
def test_a_hopeless_error_stops_the_run_in_the_providers_words(model, status, body, words, route):
    model.otherwise = lambda heard: Fail(status, body)
    with gateway_to(model) as worker:
        other = worker.another()
        worker.begin(), other.begin()
        worker.post(route=route), other.post()
        assert words in worker.end().stop
        assert other.end().failure.outcome == "not_scanned"
        admission = worker.lane.admit()
        assert (words in admission.stop, admission.reason) == (True, "stopped")
    assert len(model.heard) == 1


def test_the_check_reads_a_400(model):
    target = Target(base_url=model.url, model="m", check="chat")
    model.script.append(Fail(400, BAD_KEY))
    with pytest.raises(SetupError, match=r"refused the key .* API key not valid"):
        gateway_to(model, target=target).__enter__()


def test_an_endpoint_that_fails_every_call_stops_the_run(model):
    model.otherwise = lambda heard: Fail(400, error("Unsupported parameter: 'temperature'."))
    with gateway_to(model) as worker:
        stops = []
        for _ in range(5):
            worker.begin()
            worker.post()
            stops.append(worker.end().stop)
    assert stops[:4] == [None] * 4
    assert "fails every call. (HTTP 400: Unsupported parameter: 'temperature'.)" in stops[4]


def stop_after_five(worker, replayed=None):
    for _ in range(5):
        if replayed:
            assert worker.scan(replayed, "a")[1] == ["replayed"]
        worker.begin()
        worker.post("blocked")
        stop = worker.end().stop
    return stop


@pytest.mark.parametrize("status", [400, 403])
def test_without_a_check_a_replayed_scan_breaks_a_row_of_failures(worker, model, status):
    worker.scan(digest := f"between {status}s", "a")
    model.otherwise = lambda heard: Fail(status)
    assert stop_after_five(worker, digest) is None


@pytest.mark.parametrize(
    ("dead", "words", "comparable_runs"), [(401, "in a row", ()), (404, "every call", ("earlier",))]
)
def test_the_check_tells_refused_units_from_a_dead_key_or_endpoint(
    model, tmp_path, dead, words, comparable_runs
):
    target = Target(base_url=model.url, model="m", check="chat")
    with gateway_to(
        model, tmp_path / "db", target=target, comparable_runs=comparable_runs, backoff_seconds=0
    ) as worker:
        worker.scan("bytes", "a")
        for status in (400, 403):
            model.otherwise = lambda it, no=status: Fail(no) if "blocked" in str(it.body) else Say()
            assert stop_after_five(worker, None if comparable_runs else "bytes") is None
        model.otherwise = lambda heard: Fail(dead)
        assert words in stop_after_five(worker, "bytes")
        assert worker.lane.admit().reason == ("credentials" if dead == 401 else "stopped")


def test_an_outage_is_given_time_and_one_bad_unit_is_none():
    fault, outage = Fault(Cause.UNAVAILABLE, ""), OutageDetector(patience=300)
    assert not any(outage.is_hopeless("one unit", fault, now) for now in range(0, 9000, 100))
    outage.served()
    assert not any(outage.is_hopeless(unit, fault, 9000 + unit) for unit in range(300))
    assert outage.is_hopeless("one more", fault, 9300)


def test_policy_refusals_on_three_units_stop_the_run_and_a_filters_do_not(model):
    with gateway_to(model) as worker:
        stops = []
        for body in [error("Filtered.", code="content_filter")] * 4 + [POLICY] * 3:
            model.otherwise = lambda heard, body=body: Fail(400, body)
            worker.begin()
            worker.post("a"), worker.post("b")
            stops.append(worker.end().stop)
    assert stops[:6] == [None] * 6
    assert "usage policy" in stops[6]
    assert "(HTTP 400: This was flagged.)" in stops[6]
    assert len(model.heard) == 13


def test_a_safety_identifier_goes_where_it_is_taken_and_does_not_upset_replay(model, tmp_path):
    def sent(name, **request):
        assert worker.post(model=name, **request).ok
        body = model.heard[-1].body
        return body.get("safety_identifier") or body.get("metadata")

    with gateway_to(model, tmp_path / "db") as worker:
        worker.begin("bytes")
        assert sent("gpt-5.4") == sent("openai/o3", route="/responses") == "pytest-skillbench"
        assert sent("claude-sonnet-4-5", route="/messages") == {"user_id": "pytest-skillbench"}
        assert sent("gpt-5.4", safety_identifier="mine") == "mine"
        assert sent("gemini-2.5-pro") is None
        model.script.append(Fail(400, error("Unknown name safety_identifier")))
        assert sent("gpt-5.5", stream=True) is None
        assert "stream_options" in model.heard[-1].body
        assert worker.end().failure is None
        worker.begin("bytes")
        worker.post(model="gpt-5.4")
        assert served(worker.end()) == ["replayed"]
