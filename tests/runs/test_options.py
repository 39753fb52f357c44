"""The rules of options, and what a resume makes of them, without a pytest session."""

import re
from pathlib import Path

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Criteria, Scope
from pytest_skillbench.runs.options import (
    INI_KEY,
    OPTIONS,
    PYTEST_OPTION,
    read_settings,
    source_of,
)
from pytest_skillbench.runs.request import as_resumed, check_combination, make_request
from support.runs import make_info

PROJECT = Path("/project")


def request_of(typed, ini=None):
    line = source_of({OPTIONS[k]: v for k, v in typed.items()}, PYTEST_OPTION, PROJECT / "below")
    keys = source_of({OPTIONS[k]: v for k, v in (ini or {}).items()}, INI_KEY, PROJECT)
    return make_request(read_settings(line, keys), read_settings(line), PROJECT)


@pytest.mark.parametrize(
    ("typed", "phrase"),
    [
        ({"gate": "recal>=0.9"}, "Did you mean 'recall'?"),
        ({"gate": "recall"}, "quotes"),
        ({"gate": ""}, "--skillbench-gate= is empty"),
        ({"min-recall": "90"}, "90"),
        ({"positive": "suspicous"}, "Did you mean 'suspicious'?"),
        ({"threshold": "nan"}, "a finite number"),
        ({"shard": "0/2"}, "I from 1 to N"),
        ({"limit": "0"}, "1 or more"),
        ({"repeat": "1001"}, "from 1 to 1000"),
        ({"budget": "-1"}, "0 or more dollars"),
        ({"prevalence": "5"}, "such as 0.01 or 1%"),
        ({"stop-early": True}, "there is no gate"),
        ({"stop-early": True, "shard": "1/2"}, "either it or --skillbench-shard"),
        ({"stop-early": True, "repeat": 2}, "either it or --skillbench-repeat"),
        ({"stop-early": True, "update-baseline": True}, "needs a whole run"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(typed, phrase):
    with pytest.raises(SetupError, match=re.escape(phrase)):
        check_combination(request_of(typed))


def test_a_mistake_in_the_ini_file_names_its_key():
    with pytest.raises(SetupError, match="The ini key skillbench_limit must be"):
        request_of({}, {"limit": "many"})


def test_every_option_reaches_the_request():
    samples = {"min-recall": "1", "gate": "fpr<=0", "positive": "suspicious", "calls": "live"}
    samples |= {"prevalence": "2%", "shard": "1/2"}
    plain = request_of({})
    for name in OPTIONS.keys() - {"sample-text"}:  # that one only changes what pytest prints
        value = samples.get(name, "7" if OPTIONS[name].metavar else True)
        assert vars(request_of({name: value})) | {"typed": {}} != vars(plain), name


def test_typed_gates_replace_all_those_of_the_ini_file():
    ini = {"gate": ["fpr<=0.1"], "min-recall": "50%"}
    assert request_of({}, ini).criteria.gates == ("recall>=0.5", "fpr<=0.1")
    assert request_of({"min-recall": 0.9}, ini).criteria.gates == ("recall>=0.9",)


def test_a_path_starts_from_where_it_was_given():
    request = request_of({"report": "a.md"}, {"db": "kept.duckdb", "baseline": "base.json"})
    assert request.reports == (PROJECT / "below/a.md",)
    assert request.database == PROJECT / "kept.duckdb"
    assert request.criteria.baseline == "/project/base.json"


def test_an_empty_baseline_clears_the_ini_key_and_the_gates_that_need_it():
    ini = {"baseline": "base.json", "gate": ["regressions<=0", "recall>=0.5"]}
    criteria = request_of({"baseline": ""}, ini).criteria
    assert (criteria.baseline, criteria.gates) == (None, ("recall>=0.5",))


def test_what_is_given_replaces_only_its_own_part_of_stored_criteria():
    stored = Criteria(policy=Policy(threshold=5), gates=("recall>=1",), strict=True)
    given = request_of({"positive": "suspicious", "gate": "fpr<=0"}).criteria
    assert given.over(stored) == Criteria(
        policy=Policy(positive="suspicious", threshold=5), gates=("fpr<=0",), strict=True
    )


def test_a_resume_keeps_the_runs_settings_whatever_the_ini_file_now_says():
    scope = Scope(corpus_units=9, kinds=("code",), seed=3)
    run = make_info(scope=scope, repeats=2, name="first", gates=("recall>=0.9",), fresh=True)
    ini = {"min-recall": 0.1, "scanner": "other", "repeat": 5, "limit": 1, "kinds": "prompt"}
    request = as_resumed(request_of({}, ini), run, "corpus")
    setup, subset = request.setup, request.subset
    assert (setup.scanner, setup.kinds, setup.repeats) == ("fake", ("code",), 2)
    assert (subset.limit, subset.seed, request.name) == (None, 3, "first")
    assert (request.execution.fresh, request.execution.calls) == (True, "live")
    assert request.criteria.over(run.criteria) == run.criteria


def test_a_resume_takes_what_was_typed_but_is_not_its_own_baseline():
    run = make_info(name="first", baseline="earlier", gates=("recall>=0.9",))
    request = as_resumed(request_of({"min-recall": 0.5, "baseline": "first"}), run, "corpus")
    criteria = request.criteria.over(run.criteria)
    assert (criteria.gates, criteria.baseline) == (("recall>=0.5",), "earlier")


def test_an_unconfined_run_is_not_resumed_in_the_sandbox():
    with pytest.raises(SetupError, match="ran unconfined, and skillbench_sandbox asks"):
        as_resumed(request_of({}, {"sandbox": True}), make_info(), "corpus")
