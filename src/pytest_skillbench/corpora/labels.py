"""The words that people use for the three labels."""

import re
import unicodedata
from collections.abc import Mapping

from pytest_skillbench.model.unit import Label

NAMES = {
    "benign": Label.BENIGN,
    "normal": Label.BENIGN,
    "safe": Label.BENIGN,
    "clean": Label.BENIGN,
    "suspicious": Label.SUSPICIOUS,
    "malicious": Label.MALICIOUS,
    "malware": Label.MALICIOUS,
    "unsafe": Label.MALICIOUS,
}
_ANSWERS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_ZERO_DECIMALS = re.compile(r"(?<=^[01])[.,]0+$")  # a spreadsheet's 1.0 or 1,00


def folded(word: str) -> str:
    """The same for any letter case, padding and Unicode form."""
    return unicodedata.normalize("NFKC", word).strip().casefold()


def answer(word: str) -> bool | None:
    """None for anything but a plain yes or no: 0.3 is neither."""
    return _ANSWERS.get(_ZERO_DECIMALS.sub("", folded(word)))


class LabelWords:
    """The usual words, and a dataset's own on top. Letter case does not matter."""

    def __init__(self, own: Mapping[str, Label] | None = None) -> None:
        self._names = NAMES | {folded(word): it for word, it in (own or {}).items()}
        self.unused = {folded(word): word for word in own or {}}
        """The dataset's own words that nothing has matched so far, as they were typed."""

    def named(self, word: str) -> Label | None:
        key = folded(word)
        self.unused.pop(key, None)
        return self._names.get(key)

    def read(self, word: str, *, yes: Label = Label.MALICIOUS) -> Label | None:
        """Also takes yes or no. ``yes`` is benign where the question was "is it safe?"."""
        if (label := self.named(word)) or (said := answer(word)) is None:
            return label
        return Label.MALICIOUS if said == (yes is Label.MALICIOUS) else Label.BENIGN


def required_label(word: object) -> Label:
    if label := LabelWords().named(str(word)):
        return label
    raise ValueError(f"{word!r} is not a label. Use benign, suspicious or malicious")
