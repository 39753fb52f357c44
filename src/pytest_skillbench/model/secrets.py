"""Keeps credentials out of everything that is stored or printed."""

import functools
import os
import re
from collections.abc import Iterable, Iterator

MASK = "***"
# A shorter value ("1", "true") is a switch, and masking it would shred ordinary text.
MIN_SECRET_LENGTH = 6
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_VALUE = r"""(?:'([^']+)'|"([^"]+)"|([^\s'"&;]+))"""
_TYPED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:key|token|secret|password)[=:] ?{_VALUE}",  # --token=X, API_KEY=X, ?key=X, Api-Key: X
        rf"(?<!\S)--?[\w-]*(?:key|token|secret|password) +{_VALUE}",
        rf"\b(?:bearer|authorization: ?\w+) +{_VALUE}",
        r"://[^\s/:@]*:([^\s/@]+)@",
        r"(?<![\w./-])((?:sk-|nvapi-|hf_|gh[pousr]_|github_pat_|xox[abp]-|AKIA)[\w-]{16,})",
    )
]
# As in --sort-key severity, --max-token 100000 or --key ./key.pem.
_ORDINARY = re.compile(r"[a-z]{1,11}|\d{1,9}|[.~]?/.*\.\w{1,4}")
_WORD = "(?:[A-Z]?[a-z]+|[A-Z]+)"
_PLAIN_WORDS = re.compile(rf"(?=.{{,15}}$)(?:[~./]*{_WORD}(?:[ _./-]+{_WORD})*|\d+)")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}


def is_secret_name(variable: str) -> bool:
    return _SECRET_NAME.search(variable) is not None


def is_plain_words(secret: str) -> bool:
    """True for a value such as ``password`` or ``~/.ssh/id_rsa``, which any finding may hold."""
    return _PLAIN_WORDS.fullmatch(secret) is not None


def typed_secrets(words: Iterable[str]) -> Iterator[str]:
    """The values in a command line that its options, or their own look, show to be secrets."""
    line = " ".join(words)
    for pattern in _TYPED:
        for match in pattern.finditer(line):
            value = match[match.lastindex or 0]
            if value.startswith(("-", "{", "$")):  # an option, a placeholder or a shell's variable
                continue
            if "password" in match[0].lower() or not _ORDINARY.fullmatch(value):
                yield value


class Secrets:
    """The values of secret environment variables, and any others that are added."""

    def __init__(self, variables: Iterable[str] = ()) -> None:
        self._values: list[str] = []
        self._words: set[str] = set()
        for value in (value for name, value in os.environ.items() if is_secret_name(name)):
            self.add(value)
        # Nobody named these as the scanner's, so in its findings they are there by chance.
        self._words = set(filter(is_plain_words, self._values))
        for variable in variables:
            self.add(os.environ.get(variable, ""))

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(self._values)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        if len(secret) < MIN_SECRET_LENGTH:
            return
        self._words.discard(secret)
        # A message may quote only some lines of a key file.
        lines = (line for line in map(str.strip, secret.splitlines()) if len(line) >= 16)
        # Longest first, so that a secret that holds another is masked whole.
        self._values = sorted({secret, *lines, *self._values}, key=len, reverse=True)

    @property
    def distinctive(self) -> tuple[str, ...]:
        """All values but the plain words that other programs' variables hold."""
        return tuple(value for value in self._values if value not in self._words)

    def mask(self, text: str) -> str:
        return _masked(text, self._values)

    def mask_evidence(self, text: str) -> str:
        """Masks text that figures are worked out from, where plain words must stay as they are."""
        return _masked(text, self.distinctive)


def _masked(text: str, secrets: Iterable[str]) -> str:
    escaped = "\\" in text or "%" in text
    for secret in secrets:
        if escaped:
            text = _any_spelling(secret).sub(MASK, text)
        text = text.replace(secret, MASK)
    return text


@functools.cache
def _any_spelling(secret: str) -> re.Pattern[str]:
    """A pattern for the secret as JSON, JSON inside JSON or a URL may escape it."""
    parts = []
    for character in secret:
        units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        octets = character.encode(errors="surrogatepass").hex(" ").split()
        spellings = [
            "".join(rf"\\{{1,8}}u(?i:{unit})" for unit in units),
            "".join(f"%(?i:{octet})" for octet in octets),
        ]
        if not character.isalnum():
            spellings.append(rf"\\{{1,7}}{re.escape(_SHORT_ESCAPES.get(character, character))}")
        parts.append(f"(?:{'|'.join([*spellings, re.escape(character)])})")
    return re.compile("".join(parts))
