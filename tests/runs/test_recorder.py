from pytest_skillbench.model.scan import Effort, Scan
from pytest_skillbench.runs.recorder import Budget
from support.runs import result_of


def after(dollars, *scans):
    budget = Budget(dollars)
    for word, cost in scans:
        budget.add(Scan(result=result_of(word), effort=Effort(cost=cost)))
    return budget.objection()


def test_it_is_spent_exactly_at_the_limit():
    assert after(1, *[("benign", 0.1)] * 9) is None
    assert after(1, *[("benign", 0.1)] * 10) == "The budget of $1 is spent."


def test_a_scan_of_unknown_cost_counts_as_an_average_one_unless_it_was_refused():
    assert after(4, ("benign", 2), ("timeout", None)) == "The budget of $4 is spent."
    assert after(4, ("benign", 2), ("auth_failed", None)) is None


def test_a_scanner_that_never_reports_its_cost_is_stopped():
    assert "cannot be kept" in after(9, ("benign", None))
    assert after(9, *[("timeout", None)] * 4) is None
    assert "cannot be kept" in after(9, *[("timeout", None)] * 5)
