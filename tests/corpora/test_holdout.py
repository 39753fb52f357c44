import pytest

from pytest_skillbench.analysis import near_copies
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.registry import load_corpus
from support.corpora import load_dataset, refusal, write_files


def text(family, copy=0):
    return " ".join(f"w{family}x{word}" for word in range(60)) + f" copy{copy}"


def write_corpus(root, numbers, copies=(0, 1, 2)):
    files = {f"malicious/s{n}-{copy}/SKILL.md": text(n, copy) for n in numbers for copy in copies}
    write_files(root / "corpus", files)


def parts(corpus):
    return {unit.id: unit.facets.get("part", [None])[0] for unit in corpus.units}


def split(root, share=0.3, more=""):
    return parts(load_dataset(root, f'path = "corpus"\nholdout = {share}\n{more}'))


def held_out(found):
    return {unit_id for unit_id, part in found.items() if part == "holdout"}


def test_whole_families_are_held_out_and_always_the_same_ones(tmp_path):
    write_corpus(tmp_path, range(12))
    expected = {f"malicious/s{n}-{copy}" for n in (1, 2, 3, 4, 10) for copy in range(3)}
    assert held_out(split(tmp_path)) == held_out(split(tmp_path, '"30%"')) == expected
    assert held_out(split(tmp_path, 0.6)) > expected


def test_a_mistyped_id_is_not_answered_with_a_held_out_one(tmp_path):
    write_corpus(tmp_path, (0, 1), copies=(0,))
    corpus = load_dataset(tmp_path, 'path = "corpus"\nholdout = 0.3')
    assert held_out(parts(corpus)) == {"malicious/s1-0"}
    message = refusal(UnitLookup(corpus.units).require, "malicious/s1-9", "here")
    assert "malicious/s0-0" in message
    assert "malicious/s1-0" not in message


def test_growth_and_corrections_move_no_unit(tmp_path):
    write_corpus(tmp_path, range(12))
    before = split(tmp_path)
    write_corpus(tmp_path, range(24), copies=(0, 1, 2, 10))
    rows = ", ".join(f'{{id = "s{n}-0", exclude = true, reason = "Why"}}' for n in range(12))
    after = split(tmp_path, more=f"corrections = [{rows}]")
    kept = before.keys() & after.keys()
    assert len(kept) == 24
    assert all(before[it] == after[it] for it in kept)


def test_the_share_is_kept_and_a_tables_own_families_are_used(tmp_path):
    rows = "".join(f"u{n},malicious,f{n // 2},first\n" for n in range(4000))
    write_files(tmp_path, {"labels.csv": "id,label,family,part\n" + rows})
    corpus = load_dataset(tmp_path, 'path = "labels.csv"\nholdout = 0.25', need_files=False)
    found = parts(corpus)
    assert len(held_out(found)) / 4000 == pytest.approx(0.25, abs=0.03)
    assert all(found[f"u{n}"] == found[f"u{n + 1}"] for n in range(0, 4000, 2))
    assert corpus.units[0].facets["table_part"] == ("first",)


def test_joining_keeps_each_part_and_copies_in_another_dataset_follow(tmp_path):
    write_corpus(tmp_path, range(12))
    alone = split(tmp_path)
    files = {f"more/malicious/t{n}/SKILL.md": text(n, 9) for n in (*range(12), 99)}
    files["datasets.toml"] = """
        [datasets]
        mine = {path = "corpus", holdout = 0.3}
        more = {path = "more"}
        all = {include = ["mine", "more"]}
    """
    joined = parts(load_corpus("all", write_files(tmp_path, files)))
    assert all(joined[f"mine/{it}"] == part for it, part in alone.items())
    assert all(joined[f"more/malicious/t{n}"] == alone[f"malicious/s{n}-0"] for n in range(12))
    assert joined["more/malicious/t99"] is None


def test_a_second_load_does_not_look_for_near_copies_again(tmp_path, monkeypatch):
    write_corpus(tmp_path, range(4))
    first = split(tmp_path)
    monkeypatch.delattr(near_copies, "group")
    assert split(tmp_path) == first


@pytest.mark.parametrize("share", ["20", "1", "-0.1", "true", '"half"', "nan"])
def test_a_share_is_below_one(tmp_path, share):
    assert 'as in 0.2 or "20%"' in refusal(split, tmp_path, share)
