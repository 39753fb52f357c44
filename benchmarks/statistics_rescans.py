"""How often rescans catch a new rule's false alarm, and how often they blame a harmless edit.

Each unit has a usual answer, and each scan slips from it by chance. A model that flags a unit
names one of its rules, and the same one each time.
"""

import argparse
import random

from pytest_skillbench.analysis.comparison import Conclusion, compare
from pytest_skillbench.analysis.comparison.rescans import rescan
from pytest_skillbench.model.run import PlannedUnit, Row, Run, RunInfo, Scope
from pytest_skillbench.model.scan import Effort, ScannerInfo, Scored
from pytest_skillbench.model.unit import CorpusInfo, Label

SLIP, USUALLY_RIGHT = 0.035, 0.8
OTHER = {Label.MALICIOUS: Label.BENIGN, Label.BENIGN: Label.MALICIOUS}


def run_of(name: str, rows: list[Row]) -> Run:
    record = {
        "id": name,
        "status": "complete",
        "started_at": 0,
        "corpus": CorpusInfo(name="made-up", location="", format="table"),
        "corpus_digest": "",
        "scanner": ScannerInfo(name="noisy", adapter="command", fingerprint=name, model="m"),
        "scope": Scope(corpus_units=len(rows)),
    }
    return Run(RunInfo.model_validate(record), tuple(rows))


def fails(seed: int, *, units: int, asked_anew: float, model_rules: int, breaks: bool) -> bool:
    """With ``breaks``, a new rule flags one benign unit that the baseline cleared."""
    chance = random.Random(seed)
    planned = [PlannedUnit(f"u{n:04}", list(OTHER)[n % 2], {}, f"d{n}") for n in range(units)]
    usual = {
        it.id: it.label if chance.random() < USUALLY_RIGHT else OTHER[it.label] for it in planned
    }
    broken = None

    def scan(unit: PlannedUnit) -> Row:
        verdict = OTHER[usual[unit.id]] if chance.random() < SLIP else usual[unit.id]
        is_named = model_rules and verdict is Label.MALICIOUS
        rules = (f"model-{int(unit.id[1:]) // 2 % model_rules}",) if is_named else ()
        if unit is broken:
            verdict, rules = Label.MALICIOUS, (*rules, "new")
        effort = Effort(answers=f"{chance.getrandbits(32):08x}")
        return Row(unit, Scored(verdict=verdict), rules=rules, effort=effort)

    base = run_of("base", [scan(unit) for unit in planned])
    if breaks:
        broken = next(row.unit for row in base.rows if base.cell(row) == "tn")
    anew = [row.unit is broken or chance.random() < asked_anew for row in base.rows]
    head = run_of(
        "head", [scan(it.unit) if new else it for it, new in zip(base.rows, anew, strict=True)]
    )
    rescans = rescan(base, head, compare(base, head), lambda unit, _: scan(planned[int(unit[1:])]))
    conclusion = compare(base, head.with_info(rescans=rescans)).conclusion
    return conclusion in (Conclusion.WORSE, Conclusion.MIXED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    print("new answers  model's rules  harmless edit fails  one new false alarm fails")
    for asked_anew in (0.05, 1.0):
        for model_rules in (0, 1, 20):
            setting = {"units": 200, "asked_anew": asked_anew, "model_rules": model_rules}
            harmless, broken = (
                sum(fails(seed, breaks=breaks, **setting) for seed in range(trials)) / trials
                for breaks in (False, True)
            )
            print(f"{asked_anew:11.0%}  {model_rules:13}  {harmless:19.1%}  {broken:25.1%}")


if __name__ == "__main__":
    main()
