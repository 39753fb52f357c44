import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import decoded, printable, storable

ANY_TEXT = st.text(st.characters(exclude_categories=()))


@given(ANY_TEXT)
def test_any_text_can_be_made_printable_and_storable(text):
    assert printable(text).isprintable()
    assert b"\0" not in storable(text).encode()


def test_escapes_show_what_was_there():
    assert printable("é \x1b[31m\u202e\udce9\n") == r"é \x1b[31m\u202e\xe9\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert decoded("id,label\ncafé €,safe\n".encode(encoding)) == "id,label\ncafé €,safe\n"


def test_a_secret_is_masked_as_it_is_in_json_and_in_a_url_but_a_switch_is_not(monkeypatch):
    monkeypatch.setenv("my_api_key", 'ab/"cdef')
    monkeypatch.setenv("NAMED", "named-value")
    monkeypatch.setenv("USE_TOKEN", "true")
    said = 'ab/"cdef ab/\\"cdef ab%2F%22cdef named-value true'
    assert Secrets(["NAMED"]).mask(said) == "*** *** *** *** true"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("─────\u200bÜnï€\x1b[31m\n", "utf-8"),
        ("id,text\na,\0b\n", "utf-8"),
        ("# coding: latin-1\nnaïve\n", "utf-8"),
        ("id,label\n技能,safe\nスキル,safe\n", "utf-16-be"),
        ("", "utf-8"),
    ],
)
def test_a_file_that_looks_nothing_like_prose_is_read_rightly(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("café", "cp1252"), ("кафе", "cp1251"), ("技能", "gbk"), ("é", "mac_roman")],
)
def test_an_older_code_page_is_refused_and_never_guessed(name, encoding):
    with pytest.raises(SetupError, match=r"a\.csv, line 3: .* Save the file as UTF-8"):
        decoded(f"id,label\r\na,safe\r\n{name},safe\r\n".encode(encoding), "a.csv")


def test_every_line_ending_becomes_a_newline():
    assert decoded(b"a\r\nb\rc\n") == "a\nb\nc\n"


@given(st.binary())
def test_any_bytes_give_text_that_can_be_stored(data):
    assert len(decoded(data, errors="replace").encode()) <= 3 * len(data)
