"""Whether a call failed, and what that means.

The status alone does not say. Providers use 400 and 429 for much, and 200 for a useless reply.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

from pytest_skillbench.gateway.dialects import Reply, at, json_in, objects, parsed, token_limit
from pytest_skillbench.model.calls import Usage
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import printable, shortened

# A longer wait than this is a quota that has run out, not a busy minute.
_LONGEST_WAIT_SECONDS = 600
# Further on, a message may quote the request, and so the skill, which can say anything.
_TRUSTED_CHARACTERS = 200
# A scanner that allows so few tokens wants a word, and expects the reply to be cut.
_CURT_TOKENS = 64
_PING_CHARACTERS = 300
# Tokenisers give each of these at least one token, however well the text around it packs.
_WORD = re.compile(r"[\u2e80-\ud7ff]{1,4}|[^\W\d_]{1,16}|\d{1,3}")
# No window is so small. A lower count is of something else, such as what was not in a cache.
_SMALLEST_WINDOW = 256
_TEXT_KEYS = ("system", "instructions", "messages", "input", "prompt", "content", "text", "output")
_ASKS_FOR_JSON = re.compile(
    r"(?:^|[.:!] |\bmust |\bplease |\balways )(?:respond|reply|answer|return|output)"
    r"(?: (?:only|strictly|with|in|as|an?|one|single|valid|raw|strict|the|your|answer))* json\b",
    re.IGNORECASE | re.MULTILINE,
)


class Cause(StrEnum):
    """The reason of a failed scan. If its calls failed in several ways, the first here counts."""

    NOT_RECORDED = "not_recorded"
    NO_CREDIT = "no_credit"
    UNKNOWN_MODEL = "unknown_model"
    BUDGET = "budget"
    STOPPED = "stopped"
    CONTENT_FILTER = "content_filter"
    CONTEXT_LIMIT = "context_limit"
    KEY_REFUSED = "key_refused"
    BAD_REQUEST = "request_refused"
    THROTTLED = "throttled"
    UNAVAILABLE = "model_unavailable"
    BAD_REPLY = "bad_model_reply"
    UNANSWERED = "model_timeout"


OUTCOMES = {
    Cause.NOT_RECORDED: Outcome.NOT_SCANNED,
    Cause.NO_CREDIT: Outcome.AUTH_FAILED,
    Cause.UNKNOWN_MODEL: Outcome.ERROR,
    Cause.BUDGET: Outcome.NOT_SCANNED,
    Cause.STOPPED: Outcome.NOT_SCANNED,
    Cause.CONTENT_FILTER: Outcome.REJECTED,
    Cause.CONTEXT_LIMIT: Outcome.REJECTED,
    Cause.KEY_REFUSED: Outcome.AUTH_FAILED,
    Cause.BAD_REQUEST: Outcome.ERROR,
    Cause.THROTTLED: Outcome.DEGRADED,
    Cause.UNAVAILABLE: Outcome.DEGRADED,
    Cause.BAD_REPLY: Outcome.DEGRADED,
    Cause.UNANSWERED: Outcome.TIMEOUT,
}

_STRIKE = r"(cyber|bio)_policy|misalignment_policy|usage polic|cybersecurity risk"
# Gemini also says "exceeded your current quota" of a limit for one minute, so that is no sign.
_SIGNS = {
    Cause.NO_CREDIT: r"insufficient[_ ](quota|credits|balance|funds)|credit balance is too low"
    r"|billing_(error|not_active|hard_limit)|specified (workspace )?api usage limits"
    r"|spend(ing)?[_ ](limit|cap)|budget( has been |_)exceeded|(exceeded|crossed) ?budget"
    r"|key limit exceeded|^(429|200) .*(per[- ]?day|daily)",
    Cause.CONTENT_FILTER: r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicy"
    rf"|invalid_prompt|safety system|requires moderation|prohibited_content|{_STRIKE}",
    Cause.CONTEXT_LIMIT: r"context[_ ](length|limit|size|window)|(prompt|input) is too long"
    r"|maximum number of tokens|request[_ ]too[_ ]large|string_above_max_length",
    Cause.KEY_REFUSED: r"api[_ ]key[_ ](is )?(not valid|invalid|expired)|authentication_error"
    r"|(invalid|incorrect|valid)[_ ](x-)?api[_ -]key",
    Cause.UNKNOWN_MODEL: r"model_not_found|DeploymentNotFound|(invalid|unknown) model"
    r"|not a valid model|model identifier is invalid|not_found_error\W+model"
    r"|\bmodels?\W+\S+ (does not exist|(is |was )?not found)",
}


@dataclass(frozen=True)
class Fault:
    """Why one call failed."""

    cause: Cause
    words: str
    """The provider's own, where it gave any."""
    retry_after: float | None = None
    is_strike: bool = False
    """The provider holds it against the account, and may withdraw the model after enough."""

    @property
    def is_transient(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.UNAVAILABLE)


def fault_of(status: int, headers: Mapping[str, str], body: str) -> Fault:
    """The fault that an error reply means. ``status`` is 200 for an error inside a reply."""
    document = parsed(body)
    document = document[0] if isinstance(document, list) and document else document  # Gemini
    error = at(document, "error") or document
    message = error if isinstance(error, str) else at(error, "message") or at(error, "detail")
    message = message if isinstance(message, str) else ""
    details = objects(at(error, "details"))
    codes = [at(error, key) for key in ("code", "status", "type")]
    # OpenRouter puts the status that it would have sent in the code.
    meant = codes[0] if status == 200 and codes[0] in range(400, 600) else status
    codes += [at(error, "details", "error_code")]
    codes += [each.get("quotaId") for it in details for each in objects(it.get("violations"))]
    signs = " ".join([*(str(it) for it in (meant, *codes) if it), message[:_TRUSTED_CHARACTERS]])
    wait = _retry_after(headers, details)
    cause = _cause(meant, signs)
    if cause is Cause.THROTTLED and (wait or 0) > _LONGEST_WAIT_SECONDS:
        cause = Cause.NO_CREDIT
    said = printable(shortened(" ".join((message or body[:2000]).split()), 400))
    words = said if status == 200 else f"HTTP {status}: {said}".removesuffix(": ")
    is_strike = cause is Cause.CONTENT_FILTER and bool(re.search(_STRIKE, signs, re.IGNORECASE))
    return Fault(cause, words, wait and min(wait, _LONGEST_WAIT_SECONDS), is_strike)


def fault_in_reply(request: Any, reply: Reply, usage: Usage) -> Fault | None:
    """The fault that makes a whole reply, live or recorded, unfit for a verdict, if any."""
    if cut := cut_prompt(request, usage):
        return cut
    endings, answer = reply.dialect.endings(reply.parts), reply.answer
    is_curt = token_limit(request) <= _CURT_TOKENS
    if "refusal" in endings:
        problem = "The model refused to answer."
    elif is_curt and len(json.dumps(request)) <= _PING_CHARACTERS:
        return None  # it tests the connection, and has no room for a skill
    elif "length" in endings and not (is_curt and answer):
        problem = "The reply was cut at its token limit. Raise the scanner's limit."
    elif reply.dialect.tool_calls(reply.parts):
        if not _forces_a_tool(request) or reply.has_whole_arguments():
            return None
        problem = "The tool call is not the JSON that was asked for."
    elif not answer:
        problem = "The reply is empty."
    elif _lacks_json(request, answer):
        problem = "The reply is not the JSON that was asked for."
    else:
        return None
    return Fault(Cause.BAD_REPLY, problem)


def cut_prompt(request: Any, usage: Usage) -> Fault | None:
    """A fault if the token count shows that the server dropped a part of the prompt."""
    if (counted := usage.prompt_tokens or 0) < _SMALLEST_WINDOW:
        return None
    heard = counted + (usage.cached_tokens or 0)  # some leave the cached ones out of the count
    texts = list(_prompt_texts(request))
    if heard >= sum(map(len, texts)):
        return None
    words = sum(1 for text in texts for _ in _WORD.finditer(text))
    # A cut leaves a power of two and a few tokens more, so such a count needs less further proof.
    is_round = counted - 2 ** (counted.bit_length() - 1) < 4 and counted > 1000
    if heard >= words * (1.3 if is_round else 0.9):
        return None
    return Fault(
        Cause.CONTEXT_LIMIT,
        f"The server read only {counted:,} tokens of a prompt of {words:,} words, so it cut the "
        "prompt. Give the model a larger context window, as with OLLAMA_CONTEXT_LENGTH.",
    )


def _prompt_texts(value: Any, depth: int = 0) -> Iterator[str]:
    """The texts of a request, without images, tools and the model's own turns."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and depth < 8:
        for each in value:
            yield from _prompt_texts(each, depth + 1)
    elif isinstance(value, dict) and depth < 8:
        is_the_models = value.get("role") == "assistant" or value.get("type") == "reasoning"
        if not is_the_models:
            yield from _prompt_texts([value[key] for key in _TEXT_KEYS if key in value], depth)


def _forces_a_tool(request: Any) -> bool:
    choice = at(request, "tool_choice")
    return (at(choice, "type") or choice) in ("required", "any", "tool", "function")


def _lacks_json(request: Any, answer: str) -> bool:
    """True if the request asked for JSON, and the answer has none that fits."""
    form = at(request, "response_format") or at(request, "text", "format")
    form = form or at(request, "output_config", "format") or at(request, "output_format")
    found = json_in(answer)
    keys = at(at(form, "json_schema") or form, "schema", "properties")
    if isinstance(keys, dict) and keys:
        return not any(each.keys() & keys for each in objects(found))
    if found or parsed(answer) is not None:
        return False
    if str(at(form, "type")).startswith("json") or _forces_a_tool(request):
        return True
    if re.match(r'```json|\[?\s*\{\s*"', answer):
        return True
    # An agent may be asked for JSON only in the end, and call its tools in tags until then.
    is_agent = at(request, "tools") or re.search(r"</\w+>", answer)
    return not is_agent and _ASKS_FOR_JSON.search(_instructions(request)) is not None


def _instructions(request: Any) -> str:
    """What the scanner itself says to the model, as far as that can be told from the skill."""
    turns = objects(at(request, "messages") or at(request, "input"))
    own = [it for it in turns if it.get("role") in ("system", "developer")]
    said = "\n".join(_prompt_texts([at(request, "system"), at(request, "instructions"), *own]))
    return said or next(_prompt_texts(request), "")[:_TRUSTED_CHARACTERS]


def _cause(status: int, signs: str) -> Cause:
    for cause, pattern in _SIGNS.items():
        # A server in trouble may pass on any complaint of its own back end.
        believed = status < 500 or cause in (Cause.CONTEXT_LIMIT, Cause.CONTENT_FILTER)
        if believed and re.search(pattern, signs, re.IGNORECASE):
            return cause
    if status == 200:
        return Cause.THROTTLED if re.search("rate_limit|^200 429", signs) else Cause.UNAVAILABLE
    by_status = {
        401: Cause.KEY_REFUSED,
        402: Cause.NO_CREDIT,
        403: Cause.KEY_REFUSED,
        408: Cause.UNAVAILABLE,
        409: Cause.UNAVAILABLE,
        413: Cause.CONTEXT_LIMIT,
        429: Cause.THROTTLED,
    }
    return by_status.get(status, Cause.UNAVAILABLE if status >= 500 else Cause.BAD_REQUEST)


def _retry_after(headers: Mapping[str, str], details: list[dict[str, Any]]) -> float | None:
    spellings = [(headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1)]
    spellings += [(str(each.get("retryDelay")).removesuffix("s"), 1) for each in details]
    for text, per_second in spellings:
        with suppress(ValueError):
            if math.isfinite(seconds := float(text or "") / per_second):
                return max(seconds, 0.0)
    with suppress(ValueError, TypeError, OverflowError):
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max((moment - datetime.now(UTC)).total_seconds(), 0.0)
    return None
