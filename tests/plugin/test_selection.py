import pytest

TABLE = """id,path,label,vector,behavior,risk
api-helper,skills/1,malicious,CI,B1,T01;T05
copilot,skills/2,malicious,CI,B10,T05
social,skills/3,malicious,PI,B1,T02
notes,skills/4,malicious,PI,B11,
not-malicious,skills/5,benign,,,
"""
BENCH = ("--skillbench=corpus/labels.csv", "--skillbench-scanner=scripted")


@pytest.fixture(autouse=True)
def corpus(project):
    project.write("corpus/labels.csv", TABLE)
    project.skills({f"skills/{number}": "malicious" for number in range(1, 6)})


def listed(project, *args):
    session = project.pytest(*BENCH, "--co", "-q", *args)
    return {node_id.partition("[")[2][:-1] for node_id in session.node_ids}


@pytest.mark.parametrize(
    ("flag", "expression", "expected"),
    [
        ("-k", "PI", {"social", "notes"}),
        ("-k", "(ci and not b1) or Benign", {"copilot", "not-malicious"}),
        ("-k", "malicious and (T05 or note)", {"api-helper", "copilot", "notes"}),
        ("-m", 'skill(vector="PI")', {"social", "notes"}),
        (
            "-m",
            'skill(risk="t05", behavior="B1") or skill(label="benign")',
            {"api-helper", "not-malicious"},
        ),
    ],
)
def test_labels_and_facet_values_match_exactly(project, flag, expression, expected):
    assert listed(project, flag, expression) == expected


def test_the_run_holds_the_selection_and_says_so(project, workers):
    session = project.pytest(*BENCH, workers, "-k", "B1", "--skillbench-report=card.json")
    assert set(project.outcomes()) == {"api-helper", "social"}
    assert "2 of 5 units" in session.text
    assert '-k "B1 or benign"' in session.text
    assert project.json("card.json")["metrics"]["precision"]["value"] is None


@pytest.mark.parametrize(
    ("args", "filters"),
    [
        (["-m", "not integration", "-k", "not slow", "--deselect=tests/", "--lf"], ()),
        (["-m", "not integration", "-k", "B1", "--deselect=tests/"], ("-k B1",)),
        (
            ["-m", 'skill(vector="PI")', "-k", "not slow", "--deselect=skillbench::test_scan[no"],
            ("""-m 'skill(vector="PI")'""", "--deselect"),
        ),
    ],
)
def test_only_a_filter_that_leaves_something_out_is_a_selection(project, args, filters):
    assert project.pytest(*BENCH, *args).code == 0
    assert project.store.load("latest").info.scope.filters == filters


def test_a_bad_expression_is_quoted_as_it_was_typed(project):
    project.pytest(*BENCH, "-k", "PI and", "-n2").assert_refused("'-k': PI and")


def test_selecting_nothing_exits_5_and_records_no_run(project, workers):
    assert project.pytest(*BENCH, workers, "-k", "suspicious").code == 5
    assert project.store.runs() == []


def test_a_limit_draws_from_what_k_selects_and_workers_agree_on_it(project):
    sample = ("-k", "CI or benign", "--skillbench-limit=1", "--skillbench-seed=3")
    drawn = listed(project, *sample)
    assert drawn - {"api-helper", "copilot"} == {"not-malicious"}
    assert len(drawn) == 2
    session = project.pytest(*BENCH, *sample, "-n2")
    assert set(project.outcomes()) == drawn
    assert "--skillbench-limit=1" in session.text


def test_targets_and_deselect_narrow_the_run(project):
    project.write("ids.txt", "social\nnotes\n")
    dropped = "--deselect=skillbench::test_scan[notes]"
    assert listed(project, "--skillbench-targets=ids.txt", dropped) == {"social"}


def test_what_a_conftest_drops_is_dropped_once_and_shows_in_the_scope(project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items):\n    del items[::2]\n")
    session = project.pytest(*BENCH, "-n2")
    assert project.outcomes() == {"copilot": "scored", "notes": "scored"}
    assert "2 of 5 units" in session.text
