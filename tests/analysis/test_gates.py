import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.gates import check_gates, parse_gate
from pytest_skillbench.analysis.metrics import METRICS
from pytest_skillbench.model.errors import SetupError
from support.assessments import rows_of
from support.runs import make_run

ROWS = [*rows_of(tp=1, facets={"vector": "PI"}), *rows_of(tn=1, lost_benign=1)]
UNITS = [row.unit for row in ROWS]


def parts(text):
    gate = parse_gate(text)
    return gate.metric, gate.bound, gate.facet, gate.value, gate.operator, gate.limit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("recall>=0.9", ("recall", None, None, None, ">=", 0.9)),
        (" FPR <= .05 ", ("fpr", None, None, None, "<=", 0.05)),
        ("'coverage>=57%'", ("coverage", None, None, None, ">=", 0.57)),
        ("\u201crecall \u2265 0.9\u201d", ("recall", None, None, None, ">=", 0.9)),
        ("mcc>-0.5", ("mcc", None, None, None, ">", -0.5)),
        ("recall.low>=0.85", ("recall", "low", None, None, ">=", 0.85)),
        ("recall[behavior=*]>=0.5", ("recall", None, "behavior", "*", ">=", 0.5)),
        ("recall[vector=PI].low>=0.8", ("recall", "low", "vector", "PI", ">=", 0.8)),
        ('recall.low[ vector = "PI" ]>=0.8', ("recall", "low", "vector", "PI", ">=", 0.8)),
        ("f1[size=a>=b [c]]<1", ("f1", None, "size", "a>=b [c]", "<", 1)),
        ("recall.delta>=-0.01", ("recall", "delta", None, None, ">=", -0.01)),
        ("regressions<=3", ("regressions", None, None, None, "<=", 3)),
    ],
)
def test_gates_are_read_as_people_type_them(text, expected):
    assert parts(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recall", "needs quotes: 'recall>=0.9'"),
        ("fpr", "needs quotes: 'fpr<=0.05'"),
        ("recall[vector=PI]", "needs quotes: 'recall[vector=PI]>=0.9'"),
        ("recal>=0.9", "Did you mean 'recall'?"),
        ("recall.lo>=0.9", "Did you mean 'low'?"),
        ("recall>=90", "Did you mean 90%?"),
        ("recall>=-0.1", "between 0 and 1"),
        ("recall>=1e999", "between 0 and 1"),
        ("recall>=0,9", "decimal point"),
        ("recall>=nan", "one number"),
        ("recall>=", "one number"),
        ("recall>=0.9 fpr<=0.1", "one number"),
        ("recall=>0.9", "compare with >="),
        ("recall=0.9", "compare with >="),
        ("recall[PI]>=0.9", "a facet and a value"),
        ("recall.low[a=b].high>=0.9", "write it like"),
        ("", "write it like"),
        ("f1.delta>=0", "fpr.delta and flag_rate.delta only"),
        ("recall[vector=PI].delta>=0", "all paired units"),
        ("regressions.low<=0", "is a count"),
        ("paired<=0.5", "least share"),
        ("paired.low>=0.5", "has no .low"),
        ("paired[vector=PI]>=0.5", "all paired units"),
        ("regressions<=0.5", "whole number"),
        pytest.param("recall" + "[" * 10**6, "over the limit", id="huge"),
    ],
)
def test_a_mistyped_gate_is_refused_with_the_remedy(text, message):
    with pytest.raises(SetupError) as refusal:
        parse_gate(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recall[vektor=PI]>=0.9", "unknown facet 'vektor'. Did you mean 'vector'?"),
        ("recall[vektor=*]>=0.9", "unknown facet 'vektor'"),
        ("recall[vector=PII]>=0.9", "no unit has vector=PII. Did you mean 'PI'?"),
        ("regressions<=0", "needs a baseline"),
        ("fpr.delta<=0", "needs a baseline"),
        ("right_reason>=0.5", "no unit has `expect` markers"),
    ],
)
def test_a_gate_that_does_not_fit_the_run_is_refused_before_any_scan(text, message):
    fitting = parse_gate("recall[VECTOR=pi]>=0.9")
    with pytest.raises(SetupError) as refusal:
        check_gates([fitting, parse_gate(text)], UNITS, has_baseline=False)
    assert message in str(refusal.value)


names = st.text("abB1_ -+.<>[]\u00e9", min_size=1).map(str.strip).filter(bool)


@given(
    st.sampled_from(METRICS),
    st.sampled_from([None, "low", "high"]),
    st.none() | st.tuples(names, names),
    st.sampled_from([">=", "<=", ">", "<"]),
    st.floats(0, 1),
    st.sampled_from(["", " "]),
)
def test_any_well_formed_gate_is_read_back_whole(metric, bound, part, operator, limit, gap):
    text = metric + (f"[{'='.join(part)}]" if part else "") + (f".{bound}" if bound else "")
    expected = (metric, bound, *(part or (None, None)), operator, limit)
    assert parts(f"{text}{gap}{operator}{gap}{limit!r}") == expected


WORDS = "recall fpr mcc regressions .low .delta [ ] vector = * PI >= < 0.5 1 e - % ' \x1b \udc80"
pieces = st.sampled_from(WORDS.split())
mutations = st.tuples(st.integers(0, 28), st.integers(0, 6), pieces).map(
    lambda m: (gate := "recall[vector=PI].low>=0.5")[: m[0]] + m[2] + gate[m[0] + m[1] :]
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.text() | st.lists(pieces, max_size=9).map("".join) | mutations)
def test_any_text_gives_a_gate_that_can_be_judged_or_a_printable_message(text):
    try:
        gate = parse_gate(text)
    except SetupError as error:
        shown = str(error)
    else:
        (result,) = assess(make_run(ROWS, gates=(gate.text,))).gates
        shown = result.detail
    assert shown
    assert shown.isprintable()
