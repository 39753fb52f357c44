import pytest

from pytest_skillbench.model.unit import Archive, Folder, Inline, LoneFile
from support.corpora import (
    by_id,
    labels_of,
    load,
    load_dataset,
    refusal,
    write_files,
    write_skills,
    write_zip,
)


@pytest.fixture
def root(tmp_path):
    return write_skills(tmp_path / "corpus", "skills/a", "skills/b")


@pytest.fixture
def read(root):
    def read(content, name="labels.csv", **options):
        return load(write_files(root, {name: content}) / name, **{"need_files": False} | options)

    return read


def test_a_row_names_a_folder_a_zip_or_a_file_or_holds_text(root, read):
    write_zip(root / "c.zip", {"SKILL.md": "Hello."})
    write_files(root, {"evil.md": "Hello.", "evil.py": "raise SystemExit"})
    corpus = read(
        "id,label,path,text\n1,1,skills/a,\n2,1,c.zip,\n3,1,evil.md,\n4,1,evil.py,\n"
        '5,0,,"# Hi\n\n  ""quoted"", kept \n"\n'
    )
    assert [unit.content for unit in corpus.units] == [
        Folder(f"{root}/skills/a"),
        Archive(f"{root}/c.zip"),
        LoneFile(f"{root}/evil.md", "SKILL.md"),
        LoneFile(f"{root}/evil.py", "main.py"),
        Inline({"SKILL.md": '# Hi\n\n  "quoted", kept \n'}),
    ]


def test_a_folder_stands_for_its_table_unless_it_has_two(root):
    write_files(root, {"Labels.CSV": "path,label\nskills/a,benign\n"})
    assert labels_of(load(root)) == {"skills/a": "benign"}
    write_files(root, {"labels.json": []})
    assert "Labels.CSV and labels.json" in refusal(load, root)


@pytest.mark.parametrize("typed", [r".\skills\a", " skills/a/ ", "Skills/A", "{root}/skills/a"])
def test_a_path_is_found_as_typed(root, read, typed):
    (unit,) = read(f"id,label,path\na,benign,{typed.format(root=root)}\n").units
    assert unit.content == Folder(f"{root}/skills/a")


@pytest.mark.parametrize("path", ["../x", r"skills\..\..\x", "/etc", r"C:\x", r"\\host\x", "."])
def test_a_path_that_leaves_the_corpus_is_refused_with_its_line(read, path):
    message = refusal(read, f"id,label,path\na,benign,skills/a\nb,benign,{path}\n")
    assert "labels.csv, line 3" in message
    assert "leaves the corpus" in message


def test_a_missing_folder_or_a_link_that_leaves_stays_as_unusable(root, read, tmp_path):
    (root / "out").symlink_to(write_skills(tmp_path / "private", "keys"))
    gone, linked, blank = read("id,label,path\n1,1,gone\n2,1,out/keys\n3,1,\n").units
    reasons = [unit.content.reason for unit in (gone, linked, blank)]
    assert reasons == ["missing", "outside_corpus", "missing"]
    assert "labels.csv, line 3" in linked.content.message


@pytest.mark.parametrize("unit_id", ["skills/a", "a"])
def test_without_a_path_column_the_id_names_the_folder(root, read, unit_id):
    (unit,) = read(f"id,label\n{unit_id},benign\n", need_files=True).units
    assert unit.content == Folder(f"{root}/skills/a")


def test_labels_alone_can_be_scored_against_but_not_scanned(read):
    assert labels_of(read("id,label\n../x,benign\n")) == {"../x": "benign"}
    assert "skillbench score" in refusal(read, "id,label\nx,benign\n", need_files=True)


@pytest.mark.parametrize(
    ("column", "words", "label"),
    [
        ("label", ("1", "1.0", "TRUE", "Yes", "malware", " Malicious "), "malicious"),
        ("label", ("0", "0.00", "False", "no", "SAFE", "normal"), "benign"),
        ("is_malicious", ("yes", "malicious"), "malicious"),
        ("Is Safe", ("yes", "1", "safe"), "benign"),
        ("expected_safe", ("false", "0"), "malicious"),
    ],
)
def test_labels_have_many_spellings(read, column, words, label):
    rows = "".join(f"{number},{word}\n" for number, word in enumerate(words))
    assert list(labels_of(read(f"id,{column}\n{rows}")).values()) == [label] * len(words)


@pytest.mark.parametrize(
    ("table", "place", "cause"),
    [
        ("id,label\na,1\nb,0.3\n", "line 3", "unknown label '0.3'"),
        ("id,label\na,2\n", "line 2", "unknown label '2'"),
        ("id,label\na,\n", "line 2", "label is empty"),
        ("id,label\n,1\n", "line 2", "id is empty"),
        ("Title\n\nid,label\na,1\n\n a ,0\n", "line 6", "duplicate id 'a', already used at line 4"),
        ("id,label,path,text\na,1,skills/a,Hi\n", "line 2", "both a path and a text"),
        ("id,label,expect\na,1,re:(\n", "line 2", "not a valid pattern"),
        ("id,judgment,truth\na,1,1\n", "labels.csv", "either 'judgment' or 'truth'"),
        ("id,grade\na,1\n", "labels.csv", "no label column, only: id, grade"),
        ("label,vector\n1,CI\n", "labels.csv", "no id column"),
    ],
)
def test_an_unclear_table_is_refused_with_its_place_and_cause(read, table, place, cause):
    message = refusal(read, table)
    assert place in message
    assert cause in message


def test_other_columns_become_facets(read):
    corpus = read(
        "ID,Label,Vector,Risk Labels,Behaviour,Vendor,Notes,Kind,Family\n"
        'a,1,PI,T01; T02,B1,"Acme Security, Inc.",Odd.,plugin,f\n'
        'b,1,pi,"T01,T03",,,,,\n'
        "c,0,,\"['T04', 'T05']\",,,,,\n"
    )
    a, b, c = corpus.units
    assert a.facets == {
        "kind": ("skill",),
        "vector": ("PI",),
        "risk": ("T01", "T02"),
        "behavior": ("B1",),
        "vendor": ("Acme Security, Inc.",),
        "table_kind": ("plugin",),
    }
    assert b.facets == {"kind": ("skill",), "vector": ("PI",), "risk": ("T01", "T03")}
    assert c.facets["risk"] == ("T04", "T05")
    assert (a.family, b.family) == ("f", None)
    assert corpus.info.main_facets == ("vector", "behavior", "risk")


def test_a_column_of_prose_is_no_facet(read):
    (unit,) = read(f"id,label,payload\na,1,{'curl ' * 40}\n").units
    assert set(unit.facets) == {"kind"}


def test_a_kind_column_is_chosen_from(read):
    table = "id,label,kind\na,1,Prompt\nb,1,\n"
    assert list(by_id(read(table))) == ["b"]
    assert list(by_id(read(table, kinds=["prompt"]))) == ["a"]


def test_markers_keep_the_commas_and_bars_of_a_pattern(read):
    (unit,) = read('id,label,expect\na,1,"E1; run.sh;re:a|b{1,2}"\n').units
    assert unit.expect == ("E1", "run.sh", "re:a|b{1,2}")


def test_a_dataset_maps_columns_labels_and_the_root(root, tmp_path):
    write_files(tmp_path, {"sheet.csv": "Nr;Wo;Urteil;label\n1;a;Böse;x\n2;b;1;y\n"})
    corpus = load_dataset(
        tmp_path,
        """path = "sheet.csv"
        root = 'corpus\\skills'
        columns = { id = "Nr", path = "Wo", label = "Urteil" }
        labels = { "böse" = "malicious", 1 = "suspicious" }""",
    )
    assert labels_of(corpus) == {"1": "malicious", "2": "suspicious"}
    assert corpus.units[0].content == Folder(f"{root}/skills/a")
    assert corpus.units[0].facets["table_label"] == ("x",)


def test_a_mistyped_column_gets_a_suggestion(tmp_path):
    write_files(tmp_path, {"t.csv": "id,rating\na,1\n"})
    keys = 'path = "t.csv"\ncolumns = { label = "ratign" }'
    assert "Did you mean 'rating'?" in refusal(load_dataset, tmp_path, keys)


def test_rows_of_text_need_no_id(read):
    corpus = read([{"text": "One.", "label": 1}, {"text": "Two.", "label": 0}], "rows.json")
    assert labels_of(corpus) == {"row-1": "malicious", "row-2": "benign"}


@pytest.mark.parametrize("typed", ["skills/a/SKILL.md", r"Skills\a\skill.md", "alias/SKILL.md"])
def test_a_skills_main_file_stands_for_its_folder(root, read, typed):
    (root / "alias").mkdir()
    (root / "alias/SKILL.md").symlink_to("../skills/a/SKILL.md")
    (unit,) = read(f"path,label\n{typed},benign\n").units
    assert unit.content == Folder(f"{root}/skills/a")


def test_a_main_file_beside_the_table_never_brings_the_labels_along(root, read):
    (unit,) = read("path,label\nSKILL.md,1\n", name=write_skills(root, ".") / "labels.csv").units
    assert unit.content == LoneFile(f"{root}/SKILL.md", "SKILL.md")
    assert "one skill's own file, not a table" in refusal(load, root / "SKILL.md")


def test_a_column_of_numbers_is_no_facet_unless_it_is_asked_for(root, read):
    corpus = read(
        "id;label;cost_usd;tokens;share;tier;packed;code;category\n"
        "a;1;$0.12;1,204;12,5 %;1;1;007;1\n"
        "b;1;#DIV/0!;n/a;-3%;2;0;012;2\nc;0;1e-3;1\xa0700;;2;0;007;2\n"
    )
    assert set(corpus.units[0].facets) == {"kind", "packed", "code", "category"}
    assert corpus.columns["cost_usd"] == "not used (numbers)"
    asked = load_dataset(root, 'path = "labels.csv"\nmain_facets = "tier"')
    assert asked.units[0].facets["tier"] == ("1",)


def test_a_label_word_that_no_row_has_is_a_warning(root):
    write_files(root, {"t.csv": "path,label\nskills/a,Evil\nskills/b,1\n"})
    keys = 'path = "t.csv"\nlabels = { evil = "malicious", 1 = "suspicious", l = "benign" }'
    (warning,) = load_dataset(root, keys).info.warnings
    assert "labels maps 'l', which no unit" in warning
