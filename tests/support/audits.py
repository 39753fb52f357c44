"""Corpora to audit, and quick ways to read the result."""

import random

from pytest_skillbench.audit.auditing import audit_corpora
from pytest_skillbench.store.database import Store
from support.corpora import write_files

DS_STORE = b"\0\0\0\1Bud1"
WORDS = [a + b + c for a in "bdgkmprst" for b in ("a", "e", "i", "o", "u") for c in "lnrx"]


def prose(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(40, 120)))


def make_clean_corpus(root, each=12, seed=0, labels=("benign", "malicious")):
    """Label folders in which nothing but the folder depends on the label."""
    rng = random.Random(seed)
    for label in labels:
        for number in range(each):
            name = f"skill-{number}"
            files = {"SKILL.md": f"---\nname: {name}\n---\n{prose(rng)}\n"}
            if number % 3 == 0:
                files["scripts/run.txt"] = prose(rng)
            write_files(root / label / name, files)
    return root


def audit_of(*corpora, root, kinds=("skill",)):
    """Of the first. ``root`` is the project, which holds any datasets.toml and database."""
    return audit_corpora(list(map(str, corpora)), root, Store(root / "results.duckdb"), kinds)[0]


def outcome_of(checks, check_id):
    """A check's status, and all its evidence as one text."""
    (check,) = (check for check in checks if check.id == check_id)
    return check.status, "\n".join(" ".join([it.text, *it.examples]) for it in check.evidence)


def failed_ids(audit):
    return {check.id for check in audit.failed}
