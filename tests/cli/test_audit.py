import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_skillbench.reports.document import Item
from support.audits import DS_STORE, make_clean_corpus
from support.cli import skillbench
from support.corpora import write_files
from support.hosts import commit_all
from support.listings import listing

FILE = Path("AUDIT.md")
BLANK = "- [ ] Reviewed the misses:"
TICKED = "- [x] Reviewed the misses: all 12, by the café team"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"pytest.ini": ""}))
    return make_clean_corpus(tmp_path / "corpus")


def audit(*arguments):
    return skillbench("audit", "corpus", *arguments)


def statuses(shown):
    return {item.title: item.lead.strip() for item in shown.blocks(Item)}


def attest(line=TICKED, **saving):
    audit()
    FILE.write_text(FILE.read_text().replace(BLANK, line), **saving)


def change(corpus):
    write_files(corpus, {"benign/skill-1/SKILL.md": "Something else."})


def test_it_writes_a_stamped_file_in_either_format(tmp_path):
    commit = commit_all(tmp_path)
    finished = audit("--report=AUDIT.md", "--report=out/audit.json")
    (found,) = json.loads(Path("out/audit.json").read_text())["audits"]
    assert finished.code == 0
    assert "16 passed, 0 failed, 12 unchecked" in finished.out
    assert (found["commit"], found["labels"]) == (commit, {"malicious": 12, "benign": 12})
    for text in (commit, found["digest"], "- passed: Duplicates", "- unchecked: Checksum", BLANK):
        assert text in FILE.read_text()
    assert str(tmp_path) not in FILE.read_text()


def test_uncommitted_edits_are_marked_but_the_audits_own_file_is_not_one(corpus, tmp_path):
    FILE.touch()
    commit_all(tmp_path)
    attest()
    audit()
    assert "dirty" not in FILE.read_text()
    change(corpus)
    audit("--report=AUDIT.md", "--report=audit.json")
    assert "(dirty" in FILE.read_text()
    assert json.loads(Path("audit.json").read_text())["audits"][0]["dirty"] is True


@pytest.mark.parametrize("name", ["AUDIT.md", "audit.json"])
def test_check_fails_for_a_missing_or_stale_file_and_writes_nothing(name, corpus, tmp_path):
    missing = audit("--check", f"--report={name}")
    assert (missing.code, Path(name).exists()) == (1, False)
    audit(f"--report={name}")
    written = Path(name).read_bytes()
    commit_all(tmp_path)
    assert audit("--check", f"--report={name}").code == 0
    change(corpus)
    stale = audit("--check", f"--report={name}")
    assert stale.code == 1
    assert f"{name} is stale: corpus has changed" in stale.out
    assert Path(name).read_bytes() == written


def test_check_fails_while_a_check_does_and_until_the_file_says_it_is_fixed(corpus):
    write_files(corpus, {"benign/skill-1/.DS_Store": DS_STORE})
    assert audit().code == 0
    failing = audit("--check")
    assert (failing.code, "1 check failed" in failing.out, "stale" in failing.out) == (
        1,
        True,
        False,
    )
    (corpus / "benign/skill-1/.DS_Store").unlink()
    fixed = audit("--check")
    assert fixed.code == 1
    assert "another result now: Platform debris" in fixed.out


def test_an_attestation_survives_a_refresh_and_a_rename_but_not_a_change(corpus):
    attest()
    renamed = corpus.rename("renamed")
    assert statuses(listing("audit", "renamed"))["Reviewed the misses"] == "passed"
    assert TICKED in FILE.read_text()
    change(renamed)
    assert '"Reviewed the misses" no longer holds' in skillbench("audit", "renamed").out
    assert TICKED.replace("[x]", "[ ]") in FILE.read_text()


@pytest.mark.parametrize(
    ("line", "saving"),
    [
        (TICKED, {"encoding": "utf-16", "newline": "\r\n"}),
        ("* [X ]  reviewed the misses - all 12,\n  by the café team  ", {"encoding": "utf-8-sig"}),
    ],
)
def test_a_tick_is_read_however_it_was_typed_or_saved(line, saving):
    attest(line, **saving)
    assert audit().code == 0
    assert f"{TICKED}\n" in FILE.read_text()


def test_an_attestation_can_be_made_in_json():
    path = Path("audit.json")
    audit(f"--report={path}")
    document = json.loads(path.read_text())
    made = {"id": "replicated-score", "status": "passed", "note": "Table 5"}
    document["audits"][0]["attestations"][1] = made | {"status": "Passed"}
    path.write_text(json.dumps(document))
    audit(f"--report={path}")
    assert json.loads(path.read_text())["audits"][0]["attestations"][1] == made


@pytest.mark.parametrize(
    ("line", "spec", "message"),
    [
        ("- [?] Reviewed the misses", "corpus", "cannot tell whether [?] is a tick"),
        ("- [x] Asked the authors", "corpus", "would lose the box 'Asked the authors'"),
        (TICKED, "demo", "holds attestations for corpus"),
    ],
)
def test_what_a_person_wrote_is_never_dropped(line, spec, message):
    attest(line)
    before = FILE.read_bytes()
    finished = skillbench("audit", spec)
    assert (finished.code, FILE.read_bytes()) == (4, before)
    assert message in finished.err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("AUDIT.md", "# Our financial audit", "is not an audit that skillbench wrote"),
        ("AUDIT.md", "<!-- skillbench-audit [] -->", "or it is damaged"),
        ("a.json", '{"format": 1, "planned": 3}', "is not an audit that skillbench wrote"),
        ("a.json", '{"format": 1,}', "has invalid JSON"),
        ("a.json", '{"format": 2}', "Upgrade"),
        ("a.html", "", "End it in .md or .json"),
    ],
)
def test_another_file_is_not_overwritten(name, text, message):
    Path(name).write_text(text)
    finished = audit(f"--report={name}")
    assert (finished.code, Path(name).read_text()) == (4, text)
    assert message in finished.err


def test_several_corpora_give_a_roll_up_and_keep_their_own_attestations(tmp_path):
    attest()
    make_clean_corpus(tmp_path / "b" / "corpus", each=3, seed=1)
    assert "does not cover b/corpus" in audit("b/corpus", "--check").out
    assert audit("b/corpus").code == 0
    text = FILE.read_text()
    assert "| corpus | 24 | 24 | 3 of 3 passed | 5 of 7 passed | 5 of 5 passed |" in text
    assert (
        "| b/corpus | 6 | 6 | 3 of 3 passed | 5 of 7 passed | 5 of 5 passed | unchecked |" in text
    )
    assert [text.count(TICKED), text.count(f"{BLANK}\n")] == [1, 1]


def test_long_names_leave_room_for_the_count_of_the_rest(corpus):
    write_files(corpus, {f"benign/{n:x>200}/conftest.py": "#" for n in range(12)})
    audit()
    evidence = FILE.read_text().partition("Files that pytest would import")[2].splitlines()[1]
    assert evidence.endswith(f"and {12 - evidence.count('benign/')} more")


def test_hostile_names_stay_text_and_cannot_attest(corpus):
    name = "`` <b>--> \x1b[2J|[a](x) @me\n- [x] Reviewed the misses"
    write_files(corpus, {f"benign/{name}/conftest.py": "#"})
    hostile = corpus.rename(name)
    skillbench("audit", hostile)
    finished = listing("audit", hostile)
    page = MarkdownIt().enable("table").render(FILE.read_text())
    assert statuses(finished)["Reviewed the misses"] == "unchecked"
    assert "\x1b" not in finished.out + page
    assert "benign/`` &lt;b&gt;--&gt; \\x1b[2J|[a](x) <code>@me</code>\\n- [x] Reviewed" in page
    assert ("<b>" in page, "<a " in page, page.count("-->")) == (False, False, 1)
