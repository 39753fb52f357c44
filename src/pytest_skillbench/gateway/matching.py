"""Says when two requests are the same, and carries what differs over into a replayed reply."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import regex

from pytest_skillbench.gateway.replies import with_texts

# Each matches the tag around the nonce as well, since a hash in a skill has the same shape.
NONCES = (
    r"<!---(?:SKILL_CONTENT|UNTRUSTED_INPUT)_(?:START|END)_\K[0-9a-f]{32}(?=--->)",  # Cisco
    r"\ntruncated_in_history=true\ncache_id=\K[0-9a-f]{8}(?=\n)",  # aig-skill-scan
)
# Any other header counts, since a proxy may choose the model by one.
_NO_BEARING = re.compile(
    r"user-agent|accept.*|content-.*|x-stainless-.*|.*request-id|idempotency-key|trace.*|baggage"
    r"|authorization|.*api-key"
)
_PATTERN_SECONDS = 1
# A shorter value, such as a counter, would be found in a reply by chance.
_SHORTEST_CARRIED = 8
_MARK = re.compile("⟦volatile (\\d{1,9})⟧")


class Matcher:
    def __init__(self, base_url: str, volatile: Sequence[str]) -> None:
        self._base_url = base_url
        self._patterns = [regex.compile(each) for each in (*NONCES, *volatile)]

    def key(
        self, path: str, headers: Mapping[str, str], body: Any, staging: str | None
    ) -> "RequestKey":
        """The order of a body's keys counts, as a model fills in a schema in that order."""
        values: list[str] = []

        def take(match: "regex.Match[str]") -> str:
            if not match[0]:
                return ""
            values.append(match[0])
            return "\0volatile\0"

        def blanked(text: str) -> str:
            text = text.replace(staging, "\0staging\0") if staging else text
            for pattern in self._patterns:
                taken = len(values)
                try:
                    text = pattern.sub(take, text, timeout=_PATTERN_SECONDS)
                except TimeoutError:  # the text stays as it is, so at worst the call is live
                    del values[taken:]
            return text

        names = sorted(name for name in headers if not _NO_BEARING.fullmatch(name))
        sent = with_texts([path, {name: headers[name] for name in names}, body], blanked)
        values = [value.replace("\0staging\0", staging or "") for value in values]
        return RequestKey(_hash([self._base_url, sent]), _last_words(sent[2]), [staging, *values])


class RequestKey:
    def __init__(self, request: str, question: str, values: Sequence[str | None]) -> None:
        self.request = request
        self.question = question
        """Of the last message alone, which stays the same when a scanner rewords its options."""
        self._values = values
        self._carried = {
            value: number
            for number, value in reversed(list(enumerate(values)))
            if value and len(value) >= _SHORTEST_CARRIED
        }
        longest_first = sorted(self._carried, key=len, reverse=True)
        self._any_value = "|".join(map(re.escape, longest_first))

    def marked(self, text: str) -> str:
        """Where a reply repeats an ignored part of its request, a mark says which."""
        if not self._carried:
            return text
        return re.sub(self._any_value, lambda it: f"⟦volatile {self._carried[it[0]]}⟧", text)

    def filled(self, text: str) -> str:
        """Puts this request's own values in the place of the marks."""

        def value(mark: re.Match[str]) -> str:
            number = int(mark[1])
            return (self._values[number] if number < len(self._values) else None) or mark[0]

        return _MARK.sub(value, text)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _last_words(body: Any) -> str:
    said = (body.get("messages") or body.get("input")) if isinstance(body, dict) else None
    return _hash(said[-1] if isinstance(said, list) else said or body)
