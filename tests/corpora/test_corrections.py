import pytest

from pytest_skillbench.corpora.registry import load_corpus
from support.corpora import (
    by_id,
    labels_of,
    load_dataset,
    make_malskillbench,
    refusal,
    write_files,
    write_skills,
)

KEYS = 'path = "corpus"\ncorrections = "{}"'
HEADER = "id,label,reason\n"


@pytest.fixture
def root(tmp_path):
    write_skills(tmp_path / "corpus", "malicious/a", "malicious/b", "benign/c", "benign/d")
    return tmp_path


def corrected(root, text, name="fixes.csv"):
    write_files(root, {name: text})
    return load_dataset(root, KEYS.format(name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.csv", HEADER + "malicious/a,benign,A primer\nbenign/c,exclude,Empty\n"),
        ("f.csv", "ID;Label;Exclude;Why\r\na;Safe;no; A  primer\r\nBenign\\c;;x;Empty\r\n"),
        ("f.jsonl", '{"id": "a", "label": "benign", "reason": "A primer"}\n'
                    '{"id": "c", "exclude": true, "reason": "Empty"}\n'),
        ("f.yaml", "a: {label: benign, reason: A primer}\nc: {exclude: yes, reason: Empty}\n"),
    ],
)  # fmt: skip
def test_corrections_relabel_and_exclude(root, name, text):
    corpus = corrected(root, text, name)
    assert labels_of(corpus) == {
        "benign/d": "benign",
        "malicious/a": "benign",
        "malicious/b": "malicious",
    }
    assert by_id(corpus)["malicious/a"].label_source == "correction"
    assert [
        (it.id, it.published, it.published_source, it.label, it.reason)
        for it in corpus.info.corrections
    ] == [
        ("benign/c", "benign", "folder", None, "Empty"),
        ("malicious/a", "malicious", "folder", "benign", "A primer"),
    ]


def test_they_hold_by_path_and_are_set_aside_only_on_request(root):
    corpus = corrected(root, HEADER + "a,benign,Why\nc,exclude,Why\n")
    assert load_corpus(str(root / "corpus"), root).units == corpus.units
    published = load_corpus("mine@published", root)
    assert published.units == corpus.published_units
    assert (len(published.units), published.info.corrections) == (4, ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "malicious/aa,benign,Why", "line 2: no unit is called 'malicious/aa'"),
        (HEADER + "other/malicious/a,benign,Why", "no unit has the id 'other/malicious/a'"),
        (HEADER + "a,benign,", "line 2: it has no reason"),
        (HEADER + "a,,Why", "line 2: it has no label"),
        (HEADER + ",benign,Why", "line 2: it has no id"),
        (HEADER + "a,harmless,Why", "'harmless' is not a label"),
        (
            HEADER + "a,benign,Why\nmalicious/a,exclude,Why",
            "line 3: malicious/a is corrected twice",
        ),
        (HEADER + "a,benign," + "x" * 1001, "over 1,000 characters"),
        (HEADER + "".join(f"{it},exclude,Why\n" for it in "abcd"), "exclude every unit"),
        ("id,label,exclude,reason\na,benign,yes,Why", "gives a label and also excludes"),
        ("id,exclude,reason\na,perhaps,Why", "exclude is 'perhaps'"),
        ("id,label\na,benign", "has no reason column"),
        ("a,benign,Why", "It needs a header"),
        ("", "It needs a header"),
    ],
)
def test_a_doubtful_row_is_refused(root, text, message):
    assert message in refusal(corrected, root, text)


def test_an_empty_table_corrects_nothing_and_a_missing_one_is_an_error(root):
    assert corrected(root, HEADER).info.corrections == ()
    assert "make the file" in refusal(load_dataset, root, KEYS.format("gone.csv"))


def test_a_correction_that_changes_nothing_is_a_warning(root):
    info = corrected(root, HEADER + "a,malicious,Why").info
    assert info.corrections == ()
    assert "give malicious/a the label that the corpus already has" in info.warnings[0]


def test_a_built_in_dataset_takes_corrections_of_any_kind(tmp_path):
    make_malskillbench(tmp_path / "clone")
    path = 'path = "clone"\nexpected = {malicious = 9, benign = 3}\n'
    plain = load_dataset(tmp_path, path, "malskillbench", kinds=("skill", "code"))
    snippet = next(it.id for it in plain.units if it.facets["kind"] == ("code",))
    rows = ", ".join(
        f'{{id = "{it}", exclude = true, reason = "Why"}}' for it in (snippet, "1inch")
    )
    corpus = load_dataset(tmp_path, f"{path}corrections = [{rows}]", "malskillbench")
    assert (len(corpus.units), len(corpus.info.corrections)) == (11, 1)
    assert not any("Expected" in it for it in corpus.info.warnings)


def test_a_joining_dataset_corrects_on_top_of_its_members(root):
    write_skills(root / "more", "malicious/a", "benign/e")
    files = {
        "one.csv": HEADER + "malicious/a,benign,Inner\nmalicious/b,exclude,Inner\n",
        "mid.csv": HEADER + "malicious/a,exclude,Middle\none/malicious/b,suspicious,Middle\n",
        "all.csv": HEADER + "one/malicious/a,suspicious,Outer\n",
        "datasets.toml": """
            [datasets]
            one = {path = "corpus", corrections = "one.csv"}
            mid = {path = "more", include = ["one"], corrections = "mid.csv"}
            all = {include = ["one", "mid"], corrections = "all.csv"}
        """,
    }
    found = load_corpus("all", write_files(root, files)).info.corrections
    assert [(it.id, it.published, it.label, it.reason) for it in found] == [
        ("mid/malicious/a", "malicious", None, "Middle"),
        ("one/malicious/a", "malicious", "suspicious", "Outer"),
        ("one/malicious/b", "malicious", "suspicious", "Middle"),
    ]
