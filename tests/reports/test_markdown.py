from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import Scope
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.markdown import MAX_LENGTH, escaped, markdown
from pytest_skillbench.reports.run_report import run_report
from support.assessments import corpus_info, hostile_run, lifelike_run, rows_of
from support.runs import make_row, make_run

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
WORDS = "\\ ` * _ __ [ ] ( ) < > | ~ $ # ! &amp; - + = 1 . : a b @a :// www. \n \x1b"


def report(run, **options):
    return markdown(run_report(assess(run, **options)))


def headings(text):
    return [line[3:] for line in text.splitlines() if line.startswith("## ")]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*WORDS.split(" "), " "]), max_size=8).map("".join))
def test_any_text_shows_as_it_is_wherever_it_stands(text):
    shown = printable(text).strip()
    for place in ("{}", "- {}", "# {}", "| {} |\n|---|") if shown else ():
        (inline,) = (t for t in PARSER.parse(place.format(escaped(text))) if t.type == "inline")
        assert {child.type for child in inline.children} <= {"text", "code_inline"}
        assert "".join(child.content for child in inline.children) == shown


@pytest.mark.parametrize(
    "live",
    ["@octocat", "#12", "https://example.com/a?b=c", "www.example.com", "a@example.com", ":x:"],
)
def test_what_a_forge_would_link_or_mention_is_code(live):
    assert escaped(f"see {live} here") == f"see `{live}` here"


def test_ordinary_ids_stay_readable_in_the_source():
    assert escaped("malware/3d-games__CI_B2") == "malware/3d-games__CI_B2"


def test_hostile_names_stay_text_throughout_a_report():
    text = "</details><img src=x>![a](b) |\n# [c](d)\n```\n<b>"
    base = make_run(
        [replace(row, result=hostile_run(text).rows[1].result) for row in hostile_run(text).rows]
    )
    page = PARSER.render(report(hostile_run(text), baseline=base))
    assert "&lt;img src=x&gt;" in page
    assert not any(tag in page for tag in ("<img", "<a ", "<b>"))
    assert page.count("<details>") == page.count("</details>")
    assert page.count("<h1>") == page.count("<pre>") == 1


def test_it_reads_as_a_benchmark_report_with_the_comparison_first():
    run = lifelike_run(gates=("recall>=0.5",))
    assert headings(report(run, baseline=lifelike_run(seed=1))) == [
        "Against the baseline",
        "Gates",
        "Results",
        "Outcomes",
        "Next steps",
        "Facets",
        "Scores",
        "Wrong and unscored",
        "Patterns",
        "Time and cost",
        "Method",
    ]


def test_it_discloses_the_set_up_credits_the_corpus_and_gives_the_command():
    scanner = ScannerInfo(
        name="mine",
        adapter="command",
        fingerprint="f",
        version="1.2",
        source_hash="abcdef0123456789",
        model="some-model",
        uploads_to="models.example",
        network="none",
    )
    corpus = corpus_info(citation="Its makers, 2026", terms="Research only", revision="v1")
    fields = {"scanner": scanner, "corpus": corpus, "command": "pytest --skillbench=corpus"}
    text = report(make_run(rows_of(tp=1, tn=1), **fields))
    for expected in (
        "| Scanner | mine, version 1.2, source hash abcdef012345 |",
        "| Mode | model-backed |",
        "| Model | some-model |",
        "| Content uploaded | yes, to models.example |",
        "| Other network use | none |",
        "| Date | 2026-01-02 03:04 UTC |",
        "| Targets | all 2 units (1 malicious, 1 benign) |",
        "| Credit | Its makers, 2026 |",
        "| Terms | Research only |",
        "| Cost | unknown (2 scans with no known cost) |",
        "$ pytest --skillbench=corpus\n",
    ):
        assert expected in text


def test_it_does_not_vouch_for_a_scanner_that_declares_nothing():
    assert "| Content uploaded | not declared |" in report(make_run(rows_of(tp=1)))


def test_next_steps_follow_from_the_figures():
    rows = [
        *rows_of(tp=60, rules=("GOOD",), score=80, facets={"vector": "CI"}),
        *rows_of(fn=30, score=45, facets={"vector": "PI"}),
        *rows_of(fp=10, rules=("NOISY",), score=40),
        *rows_of(tn=80, lost_benign=2, score=0),
    ]
    text = report(make_run(rows, scope=Scope(corpus_units=1000)))
    for expected in (
        "2 scans ended as timeout",
        "Start with vector=PI. Its recall is 0.000 against 0.667 overall",
        "No rule fired on 30 of the 30 misses",
        "Flagging at a score of 45 would give recall 1.000 and a false-positive rate of 0.000",
        "scan the whole corpus",
    ):
        assert expected in text
    assert "Review rule" not in text  # that it fired does not show that it decided


def test_a_section_of_charts_alone_leaves_no_empty_heading():
    assert "Scores" not in headings(report(make_run(rows_of(tn=3, score=1))))


def test_a_flawless_run_has_no_next_steps():
    assert "Next steps" not in headings(report(make_run(rows_of(tp=100, tn=100))))


@pytest.mark.parametrize(("facets", "is_whole"), [(12, True), (100, False)])
def test_it_fits_a_pull_request_comment(facets, is_whole):
    rows = [
        make_row(
            str(n),
            "malicious",
            "benign",
            facets={f"f{f}": "\u4e2d" * 70 + str(n) for f in range(facets)},
        )
        for n in range(45)
    ]
    text = report(make_run(rows, gates=("recall>=0.5",)))
    assert len(text.encode()) <= MAX_LENGTH
    assert "Gates" in headings(text)
    assert ("Method" in headings(text)) == is_whole == ("does not fit" not in text)
    assert text.count("<details>") == text.count("</details>")


def test_the_heat_map_crosses_vector_and_behaviour_and_names_the_codes():
    def attacks(vector, code, name, **counts):
        facets = {"vector": vector, "behavior": code, "behavior_name": name}
        return rows_of(prefix=vector + code, facets=facets, **counts)

    rows = [
        *attacks("CI", "B2", "credential theft", tp=3, fn=1),
        *attacks("PI", "B2", "credential theft", lost_malicious=1),
        *attacks("PI", "B10", "role hijack", fn=2),
    ]
    assert (
        "| behavior | CI | PI |\n"
        "|---|--:|--:|\n"
        "| B2 credential theft | 0.75 (4) | unscored |\n"
        "| B10 role hijack |  | 0.00 (2) |\n"
    ) in report(make_run(rows))
