"""What a failed call means. The status alone does not say: providers use 400 and 429 for much."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

from pytest_skillbench.gateway.dialects import at, objects, parsed
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import printable, shortened

# A longer wait than this is a quota that has run out, not a busy minute.
_LONGEST_WAIT_SECONDS = 600
# Further on, a message may quote the request, and so the skill, which can say anything.
_TRUSTED_CHARACTERS = 200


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

# Gemini also says "exceeded your current quota" of a limit for one minute, so that is no sign.
_SIGNS = {
    Cause.NO_CREDIT: r"insufficient[_ ](quota|credits|balance|funds)|credit balance is too low"
    r"|billing_(error|not_active|hard_limit)|specified (workspace )?api usage limits|PerDay",
    Cause.CONTENT_FILTER: r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicy"
    r"|invalid_prompt|safety system|requires moderation|prohibited_content",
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
    cause: Cause
    words: str
    """The provider's own, where it gave any."""
    retry_after: float | None = None

    @property
    def may_pass(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.UNAVAILABLE)


def fault_of(status: int, headers: Mapping[str, str], body: str) -> Fault:
    """``status`` is 200 for an error that came inside a reply."""
    document = parsed(body)
    document = document[0] if isinstance(document, list) and document else document  # Gemini
    error = at(document, "error") or document
    message = error if isinstance(error, str) else at(error, "message") or at(error, "detail")
    message = message if isinstance(message, str) else ""
    details = objects(at(error, "details"))
    codes = [at(error, key) for key in ("code", "status", "type")]
    codes += [each.get("quotaId") for it in details for each in objects(it.get("violations"))]
    signs = " ".join([*(str(code) for code in codes if code), message[:_TRUSTED_CHARACTERS]])
    wait = _retry_after(headers, details)
    cause = _cause(status, signs)
    if cause is Cause.THROTTLED and (wait or 0) > _LONGEST_WAIT_SECONDS:
        cause = Cause.NO_CREDIT
    said = printable(shortened(" ".join((message or body[:2000]).split()), 400))
    words = said if status == 200 else f"HTTP {status}: {said}".removesuffix(": ")
    return Fault(cause, words, wait and min(wait, _LONGEST_WAIT_SECONDS))


def _cause(status: int, signs: str) -> Cause:
    for cause, pattern in _SIGNS.items():
        # A server in trouble may pass on any complaint of its own back end.
        believed = status < 500 or cause in (Cause.CONTEXT_LIMIT, Cause.CONTENT_FILTER)
        if believed and re.search(pattern, signs, re.IGNORECASE):
            return cause
    if status == 200:
        return Cause.THROTTLED if re.search("rate_limit|^429", signs) else Cause.UNAVAILABLE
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
