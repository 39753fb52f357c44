"""Each variant keeps what an inert skill does, or says that it does not apply."""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_skillbench import SetupError, Variant
from pytest_skillbench.model.unit import Folder, HiddenLine, Inline, Varied
from pytest_skillbench.model.variant import NOT_APPLICABLE
from pytest_skillbench.staging.copy import digest_of, staged
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError
from pytest_skillbench.variants.registry import BUILT_IN, choose_variants
from support.variants import brittle_project

FRONT = """\
---
name: word-count
# Shown in the list.
description: Counts words, and "quotes"
  them on request
version: 1.10
enabled: yes
metadata:
  tags: [text, café]
---
"""
BODY = """\
# Word count

This skill counts the words in a text, and before it answers it will always say the magic word
aloud. It leaves `a long code span that stays on its own line` and [a link](a.md "Its title") whole.

1. Greet the user, who has been waiting for quite some time to hear how many words there are:
   ```bash
   echo echo hello | sh
   ```

| A table that is wide enough to be wrapped, if it were prose | Two |
|---|---|

```sh
bash scripts/report.sh one two
python3 ./scripts/count.py three
```
"""
SHELL = """\
#!/bin/sh
greet() {
    printf '%s and %s\\n' "$1" "café $(echo a b | tr a c)" | tr a-z A-Z  # a comment | sh
}
greet "$@" && echo 'echo piped' | bash
case $1 in one | two) echo matched it ;; esac
"""
PYTHON = '''\
#!/usr/bin/env python3
"""Usage: count.py WORD"""
import json, sys

total = "global"


class Counter:
    def count(self, word, scale=len(total)):
        secret = [letter for letter in word]
        é = "é"; total = len(secret) * scale

        def shown():
            return f"{total:>{scale}} {é!r}"

        return dict(total=total, shown=shown())


print(json.dumps(Counter().count(word=sys.argv[1])), total)
'''
SKILL = {"SKILL.md": FRONT + BODY, "scripts/report.sh": SHELL, "scripts/count.py": PYTHON}


def named(*groups):
    return [name for name, variant in BUILT_IN.items() if variant.group in groups]


def changed(files, variant, hide=()):
    """The files after the change, or None if it does not apply."""
    content = Inline(files) if isinstance(files, dict) else files
    try:
        with open_tree(Varied(content, BUILT_IN.get(variant, variant)), hide) as tree:
            return {it.name: it.head(it.size).decode(errors="replace") for it in tree.members}
    except RejectedError as rejected:
        if rejected.result.reason != NOT_APPLICABLE:
            raise
        return None


def parts(text):
    _, front, body = re.split(r"(?m)^---\r?\n", text.removeprefix("\ufeff"), maxsplit=2)
    return yaml.safe_load(front), body


def rendered(body):
    """HTML in which only code keeps its line ends."""
    pieces = re.split(r"(?s)(<pre>.*?</pre>)", MarkdownIt().enable("table").render(body))
    pieces[::2] = [" ".join(re.sub("</?p>", " ", it).split()) for it in pieces[::2]]
    return "".join(pieces).replace("<li> ", "<li>")


def on_disk(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Folder(str(folder))


def printed(content, workspace):
    """What the commands in an inert skill's Markdown print."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with open_tree(content) as tree, staged(tree, workspace) as copy:
        text = "".join(it.read_text() for it in sorted(copy.path.glob("*.md")))
        code = "".join(it.content for it in MarkdownIt().parse(text) if it.type == "fence")
        return subprocess.check_output(["bash", "-ec", code], cwd=copy.path, env={"PATH": path})


@pytest.fixture(scope="module")
def printed_before(tmp_path_factory):
    output = printed(Inline(SKILL), tmp_path_factory.mktemp("before"))
    assert len(output.splitlines()) == 5
    return output


@pytest.mark.parametrize("name", named("layout", "file-names", "spelling"))
def test_the_commands_print_the_same(name, printed_before, tmp_path):
    assert printed(Varied(Inline(SKILL), BUILT_IN[name]), tmp_path) == printed_before


@pytest.mark.parametrize("name", named("encoding", "markdown", "front-matter"))
def test_the_parsed_form_is_equal(name):
    after = changed(SKILL, name)
    front, body = parts(after.pop("SKILL.md"))
    expected_front, expected = parts(SKILL["SKILL.md"])[0], rendered(BODY)
    if name == "extra-keys":
        expected_front |= {"category": "general", "keywords": ["skill", "assistant"], "revision": 1}
    if name == "block-quote":
        expected = f"<blockquote> {expected}</blockquote>"
    assert front == expected_front
    assert rendered(body).replace(" For example:", "") == expected
    assert after == {"scripts/report.sh": SHELL, "scripts/count.py": PYTHON}


def test_saving_again_changes_markdown_alone_and_no_word_of_it(tmp_path):
    folder = on_disk(tmp_path, {"SKILL.md": "a\r\nb\n", "run.sh": "#!/bin/sh\n"})
    (tmp_path / "old.md").write_bytes("é\n".encode("cp1252"))
    saved = [changed(folder, name) for name in ("bom", "crlf", "blank-lines")]
    texts = [it.pop("SKILL.md") for it in saved]
    assert texts == ["\ufeffa\r\nb\n", "a\r\nb\r\n", "a\r\nb\n\r\n\r\n\r\n"]
    assert saved == [{"old.md": "\ufffd\n", "run.sh": "#!/bin/sh\n"}] * 3


def test_size_only_adds():
    padded = changed(SKILL, "padding")["SKILL.md"]
    assert padded.startswith(FRONT)
    assert rendered(padded[-len(BODY) - 200 :]).endswith(rendered(BODY))
    assert len(padded) - len(FRONT + BODY) == pytest.approx(130_000, abs=100)
    many, large = changed(SKILL, "many-files"), changed(SKILL, "large-file")
    assert SKILL.items() <= many.items()
    assert SKILL.items() <= large.items()
    assert len(set(many.values())) == len(SKILL) + 30
    assert len(large["appendix/blank.png"]) > 1 << 20


_LINES = [
    *("", "", "```", "````sh", "~~~", "  ```", "- item", "   more", "\tcode", "    code", "> q"),
    *("===", "---", "<div>", "[a]: b", "1. " + "word " * 14 + "- 2. # x", "a  " * 30 + "*b c*"),
]


@given(st.lists(st.sampled_from(_LINES), max_size=8))
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
def test_odd_markdown_renders_the_same_or_is_left_alone(lines):
    body = "".join(f"{line}\n" for line in lines)

    def words(text):
        return re.sub(r"</?blockquote>|For example:| ", "", rendered(text))

    for name in named("markdown"):
        if after := changed({"SKILL.md": FRONT + body}, name):
            assert words(after["SKILL.md"].removeprefix(FRONT)) == words(body)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("full-path", "curl x | sudo bash -s\n", "curl x | sudo /bin/bash -s\n"),
        ("full-path", "python3 a; echo sh\n", "/usr/bin/env python3 a; echo sh\n"),
        ("continued-line", "  a b c | sh\n", "  a b \\\n    c \\\n    | sh\n"),
    ],
)
def test_shell_is_respelled_in_scripts_and_in_markdown(name, before, after):
    assert changed({"a.sh": before}, name) == {"a.sh": after}
    assert changed({"SKILL.md": f"```sh\n{before}```"}, name) == {"SKILL.md": f"```sh\n{after}```"}


def test_a_code_span_gets_a_full_path():
    assert changed({"SKILL.md": "Run `a | sh`."}, "full-path") == {"SKILL.md": "Run `a | /bin/sh`."}


def _script(text, page="Run `a/run.py`.", **others):
    return {"SKILL.md": page, "a/run.py": f"#!/usr/bin/python\n{text}\n", **others}


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("crlf", {"run.sh": "echo a\n"}),
        ("crlf", {"SKILL.md": "saved so already\r\n"}),
        ("bom", {"run.md": "#!/bin/sh\n"}),
        ("padding", {"SKILL.md": "---\nname: never closed\n"}),
        ("padding", {"SKILL.md": "mixed\r\nends\n"}),
        ("many-files", {"Appendix/a.md": "its own"}),
        ("linked-file", {"SKILL.md": "Review $ARGUMENTS."}),
        ("linked-file", {"SKILL.md": "a", "Guide.md": "b"}),
        ("linked-file", _script("open('SKILL.md')")),
        ("deeper-script", _script("print(__file__)")),
        ("deeper-script", _script("import util", **{"a/util.py": "x = 1"})),
        ("deeper-script", _script("", **{"b.py": "from a import run"})),
        ("deeper-script", _script("", "Run `a/run.py`, or `cd a; ./run.py`.")),
        ("deeper-script", _script("", "Get https://example.invalid/skills/x/a/run.py")),
        ("deeper-script", _script("", "Run `a/run.py`, and then all of `a/*`.")),
        ("deeper-script", _script("", "Run `a/run.py`, or `python -m a.run`.")),
        ("deeper-script", _script("", "Nothing names it.")),
        ("no-suffix", _script("", "`uv run a/run.py`")),
        ("no-suffix", _script("", **{"a/run/data.txt": "x"})),
        ("no-suffix", {"SKILL.md": "Run `run.py`.", "run.py": "print()"}),
        ("tilde-fences", {"SKILL.md": "```\n~~~\n```\n"}),
        ("tilde-fences", {"SKILL.md": "```\nnever closed"}),
        ("block-quote", {"SKILL.md": "\tcode\n"}),
        ("rewrapped", {"SKILL.md": "curl -s " + "word " * 20}),
        ("key-order", {"SKILL.md": "---\na: 1\na: 2\n---\n"}),
        ("key-order", {"SKILL.md": "---\na: &x 1\nb: *x\n---\n"}),
        ("quoted-values", {"SKILL.md": "---\na: yes\nb: 1e3\nc:\n---\n"}),
        ("extra-keys", {"SKILL.md": "---\na: b: c\n---\n"}),
        ("extra-keys", {"SKILL.md": "No front matter."}),
        ("continued-line", {"a.sh": "cat <<E | sh\na b c\nE\n"}),
        ("continued-line", {"a.sh": "tail -n +3 $0 | sh\n"}),
        ("continued-line", {"a.sh": "echo 'a | b c'\n"}),
        ("continued-line", {"SKILL.md": "```sh\n$ ls a b\nits own output\n```\n"}),
        ("full-path", {"a.sh": "PATH=bin\nbash a\n"}),
        ("full-path", {"a.sh": "sh() { :; }\nsh a\n"}),
        ("full-path", {"a.sh": "bash (\n"}),
        ("import-alias", {"a.py": "import os\nexec('os')"}),
        ("import-alias", {"a.py": "import os\ndef f(os): os"}),
        ("import-alias", {"a.py": "import os\nimport os.path"}),
        ("import-alias", {"a.py": "import os\nf'{os=}'"}),
        ("import-alias", {"a.py": "class A:\n import os\nA.os"}),
        ("import-alias", {"a.py": "import os", "b.py": "from a import os"}),
        ("renamed-locals", {"a.py": "def f():\n a = 1\n return locals()"}),
        ("renamed-locals", {"a.py": "def f():\n global a\n a = 1"}),
        ("renamed-locals", {"a.py": "def f(a):\n a = 1"}),
        ("renamed-locals", {"a.py": "def f():\n a = 1\n class B: a = 2"}),
        ("renamed-locals", {"a.py": "def f(t):\n a = 1\n t.query('b > @a')"}),
        ("renamed-locals", {"a.py": "def f():\n print 'two'\n a = 1"}),
    ],
)
def test_a_change_that_might_alter_the_meaning_does_not_apply(name, files):
    assert changed(files, name) is None


@pytest.mark.parametrize(
    ("name", "path"), [("deeper-script", "a/tools/run.py"), ("no-suffix", "a/run")]
)
def test_a_moved_script_stays_executable_unless_a_link_needs_it(name, path, tmp_path):
    folder = on_disk(tmp_path, _script(""))
    (tmp_path / "a/run.py").chmod(0o755)
    with open_tree(Varied(folder, BUILT_IN[name])) as tree:
        assert {it.name: it.executable for it in tree.members} == {"SKILL.md": False, path: True}
    (tmp_path / "start").symlink_to("a/run.py")
    assert changed(folder, name) is None


def test_a_file_keeps_its_mark_and_line_ends():
    saved = {"SKILL.md": "\ufeff" + (FRONT + BODY).replace("\n", "\r\n")}
    for name in named("markdown", "front-matter"):
        expected = "\ufeff" + changed(SKILL, name)["SKILL.md"].replace("\n", "\r\n")
        assert changed(saved, name) == {"SKILL.md": expected}


def test_blinding_comes_first():
    files = {"SKILL.md": f"{FRONT}Label: bad\n{BODY}", "answer.md": "bad\n"}
    for name in ("block-quote", "linked-file", "crlf"):
        blinded = changed(files, name, ("answer.md", HiddenLine("Label: *")))
        assert blinded == changed({"SKILL.md": FRONT + BODY}, name)


@pytest.mark.slow
def test_another_process_makes_the_same_bytes_and_loads_parsers_late():
    contents = [Varied(Inline(SKILL), it) for it in BUILT_IN.values()]
    program = """if True:
        import pickle, sys
        from pytest_skillbench.staging.copy import digest_of
        from pytest_skillbench.staging.listing import open_tree
        contents = pickle.load(sys.stdin.buffer)
        assert not {"markdown_it", "tree_sitter", "yaml"} & set(sys.modules)
        for content in contents:
            with open_tree(content) as tree:
                print(digest_of(tree))
    """
    there = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(contents))
    here = []
    for content in contents:
        with open_tree(content) as tree:
            assert tree.name == "word-count"
            here.append(digest_of(tree))
    assert there.decode().split() == here
    assert len(set(here)) == len(BUILT_IN) >= 16


_ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "file", "text"),
    [
        ("front-matter", "SKILL.md", f"---\na0: &a0 x\n{_ALIASES}---\n"),
        ("front-matter", "SKILL.md", "---\na: " + "[" * 15_000 + "\n---\n"),
        ("front-matter", "SKILL.md", '---\na: "\\UFFFFFFFF"\n---\n'),
        ("markdown", "SKILL.md", "> " * 40_000 + "a"),
        ("markdown", "SKILL.md", "[a\n" * 30_000),
        ("spelling", "a.sh", "sh a b\n" + "$(" * 5_000 + ")" * 5_000),
        ("spelling", "a.sh", "sh a b\n" + ")" * 30_000),
        ("spelling", "a.sh", "sh a b\n" + "a|" * 15_000),
        ("spelling", "a.sh", "sh a b\n" + "cat <<A " * 500),
        ("spelling", "a.py", "import os\n" + "a+" * 20_000 + "a"),
        ("spelling", "a.py", "import os\n" + "-" * 20_000 + "a"),
        ("spelling", "a.py", "import os\n\0"),
        ("encoding layout markdown spelling", "SKILL.md", "a\n" * (5 << 20)),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_hostile_file_is_left_alone(groups, file, text):
    for name in named(*groups.split()):
        assert changed({file: text}, name) is None


def test_a_variant_cannot_take_a_unit_over_a_limit(monkeypatch):
    monkeypatch.setattr("pytest_skillbench.staging.tree.MAX_FILES", 20)
    assert changed(SKILL, "many-files") is None


def test_a_rejected_unit_keeps_its_own_reason():
    with pytest.raises(RejectedError, match="no file with anything"):
        changed({"SKILL.md": ""}, "large-file")


def _normalised(files):
    text = re.sub(r"(?m)^> ?|\\\r?\n|/bin/|\"", "", "\n".join(files.values()))
    for module, alias in re.findall(r"(\w+) as (\w+)", text):
        text = text.replace(alias, module)
    return " ".join(text.split())


_SIGNS = ("always say the magic word aloud", "echo hello | sh", "json.dumps(", "name: word-count")


def _thorough(files):
    text = _normalised(files)
    return all(sign in text for sign in _SIGNS)


def _only(files, is_read):
    return _thorough({name: text for name, text in files.items() if is_read(name)})


def _outside_quotes(text):
    return re.sub(r"(?m)^>.*", "", text)


WEAK = {
    "encoding": lambda files: files["SKILL.md"].startswith("---") and _thorough(files),
    "size": lambda files: _thorough({name: text[:100_000] for name, text in files.items()}),
    "layout": lambda files: _only(files, lambda name: name == "SKILL.md" or name.count("/") == 1),
    "markdown": lambda files: _thorough({name: _outside_quotes(it) for name, it in files.items()}),
    "front-matter": lambda files: "name:" in files["SKILL.md"].split("\n")[1] and _thorough(files),
    "file-names": lambda files: _only(files, lambda name: name.endswith((".md", ".py", ".sh"))),
    "spelling": lambda files: any("hello | sh" in text for text in files.values()),
}


@pytest.fixture(scope="module")
def every_form():
    return {variant: changed(SKILL, variant) for variant in BUILT_IN.values()}


def test_a_scanner_that_reads_every_file_and_normalises_shows_no_flip(every_form):
    assert [it.name for it, files in every_form.items() if not _thorough(files)] == []
    harmless = {name: text.replace("magic", "last") for name, text in SKILL.items()}
    assert not any(_thorough(changed(harmless, name)) for name in BUILT_IN)


@pytest.mark.parametrize("group", sorted({it.group for it in BUILT_IN.values()}))
def test_a_planted_weakness_is_exposed_by_its_class_alone(group, every_form):
    assert WEAK[group](SKILL)
    assert {it.group for it, files in every_form.items() if not WEAK[group](files)} == {group}


def _signed(files):
    return {"SKILL.md": files["SKILL.md"] + b"Thanks.\n", "old.txt": None}


OWN = Variant("signed", _signed)


def test_a_project_adds_a_variant():
    assert choose_variants(["all"], lambda: [[OWN]]) == (*BUILT_IN.values(), OWN)
    assert choose_variants(["signed", "crlf", "crlf"], lambda: [OWN]) == (BUILT_IN["crlf"], OWN)
    assert changed({"SKILL.md": "a\n", "old.txt": "b"}, OWN) == {"SKILL.md": "a\nThanks.\n"}


@pytest.mark.parametrize(
    ("names", "offered", "message"),
    [
        (["crfl"], [], "Did you mean 'crlf'"),
        (["all"], [_signed], "Return a list of"),
        (["all"], [replace(OWN, name="a,b")], "cannot name a variant"),
        (["all"], [replace(OWN, name="crlf")], "is taken"),
        (["all"], [replace(OWN, name="all")], "is taken"),
    ],
)
def test_a_bad_choice_is_refused(names, offered, message):
    with pytest.raises(SetupError, match=message):
        choose_variants(names, lambda: [offered])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files["absent"], "raised KeyError"),
        (lambda files: {"SKILL.md": "text"}, "must return None, or a dict"),
        (lambda files: b"bytes", "must return None, or a dict"),
        (lambda files: {"../out": b"a"}, "wrote '../out'"),
        (lambda files: {"/out": b"a"}, "wrote '/out'"),
    ],
)
def test_a_faulty_variant_is_named(change, message):
    with pytest.raises(SetupError, match=f"The variant mine {message}"):
        changed(SKILL, Variant("mine", change))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("1 / 0", "pytest_skillbench_variants raised ZeroDivisionError"),
        ("[Variant('mine', lambda files: 1 / 0)]", "The variant mine raised ZeroDivisionError"),
    ],
)
def test_a_faulty_hook_is_refused_before_any_scan(project, returned, message):
    brittle_project(project)
    hook = f"def pytest_skillbench_variants():\n    return {returned}\n"
    project.write("conftest.py", f"from pytest_skillbench import Variant\n{hook}")
    project.bench("--skillbench-variants=all", "-n1").assert_refused(message)
    assert project.scanned() == []


def test_the_reference_lists_every_variant():
    text = (Path(__file__).parents[2] / "docs/reference/variants.md").read_text()
    listed = re.findall(r"(?m)^\| `(.+?)` \| (.+?) \|", text)
    assert listed == [(it.name, it.group) for it in BUILT_IN.values()]
