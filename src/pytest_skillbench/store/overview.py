"""Small questions about stored runs, answered without loading their rows."""

from typing import NamedTuple

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.store.database import Store


class DecidingFinding(NamedTuple):
    """A row of the view ``deciding``."""

    unit_id: str
    rule: str | None
    severity: str | None
    file: str | None
    line: int | None
    sole: bool
    estimate: bool


def units_by_run(store: Store) -> dict[str, int]:
    with store.reading() as connection:
        return dict(connection.execute("SELECT run_id, count(*) FROM units GROUP BY 1").fetchall())


def held_out_units(store: Store, run_id: str) -> int:
    with store.reading() as connection:
        sql = "SELECT count(*) FROM units WHERE run_id = ? AND held_out(facets)"
        return int(connection.execute(sql, [run_id]).fetchall()[0][0])


def deciding_findings(store: Store, run_id: str, policy: Policy) -> list[DecidingFinding]:
    """By unit, and the most severe first."""
    sql = f"SELECT {', '.join(DecidingFinding._fields)} FROM deciding ORDER BY unit_id, position"
    answer = store.ask(sql, run=run_id, positive=policy.positive, threshold=policy.threshold)
    return [DecidingFinding(*row) for row in answer.rows]
