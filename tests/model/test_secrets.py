import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.model.secrets import MASK, Secrets, typed_secrets

SECRET = 'sk/+=<é>"\\\t😀-made-up'


def escaped(text, style):
    units = text.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{style(unit)}" for unit in units)


def masked(text, secret=SECRET):
    secrets = Secrets()
    secrets.add(secret)
    return secrets.mask(text)


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1].replace("/", "\\/"),
        json.dumps(SECRET)[1:-1].replace("<", "\\u003c").replace("=", "\\u003D"),
        json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
        escaped(SECRET, str.upper),
        quote(SECRET),
        quote(SECRET, safe="").lower(),
    ],
)
def test_a_secret_is_masked_in_any_spelling(echo):
    assert masked(f"key {echo} refused\\n") == f"key {MASK} refused\\n"


@given(st.lists(st.booleans(), min_size=len(SECRET), max_size=len(SECRET)))
def test_a_report_stays_json_whichever_characters_were_escaped(choices):
    spelt = (
        escaped(each, str.lower) if chosen else json.dumps(each, ensure_ascii=False)[1:-1]
        for each, chosen in zip(SECRET, choices, strict=True)
    )
    assert json.loads(masked(f'["{"".join(spelt)}"]')) == [MASK]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--api-key", "abc123XYZ"], {"abc123XYZ"}),
        (["--token=abc123XYZ"], {"abc123XYZ"}),
        (["--password", "hunterhunter"], {"hunterhunter"}),
        (["env", "ACME_KEY=abc123XYZ", "acme"], {"abc123XYZ"}),
        (["sh", "-c", "acme --secret 'abc 123' \"$1\""], {"abc 123"}),
        (["-H", "Authorization: Bearer abc123XYZ"], {"abc123XYZ"}),
        (["https://me:abc123XYZ@host.invalid/?key=def456&x=1"], {"abc123XYZ", "def456"}),
        (["-k", "sk-made-up-0123456789"], {"sk-made-up-0123456789"}),
        (["--sort-key", "severity", "--max-token=100000", "--key", "./key.pem"], set()),
        (["--no-token", "--verbose", "--key", "{path}", "--token", "$TOKEN"], set()),
    ],
)
def test_a_typed_secret_is_known_by_its_option_or_its_look(words, expected):
    assert set(typed_secrets(words)) == expected


@pytest.mark.parametrize(
    ("secret", "stays"),
    [
        *((it, True) for it in ("password", "Malicious", "API_KEY", "~/.ssh/id_rsa", "123456")),
        *((it, False) for it in ("hunter2", "xKqPwzRt", "pass!word", "correct-horse-battery")),
    ],
)
def test_only_plain_words_that_nobody_named_stay_in_evidence(monkeypatch, secret, stays):
    monkeypatch.setenv("DB_PASSWORD", secret)
    assert Secrets().mask_evidence(secret) == (secret if stays else MASK)
    assert Secrets().mask(secret) == Secrets(["DB_PASSWORD"]).mask_evidence(secret) == MASK
