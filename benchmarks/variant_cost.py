"""The CPU time that each variant adds to listing and digesting a unit, and how many it applies to.

python benchmarks/variant_cost.py [CORPUS]
"""

import statistics
import sys
import time
from pathlib import Path

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Varied
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError
from pytest_skillbench.variants.page import blocks
from pytest_skillbench.variants.registry import BUILT_IN


def milliseconds(content, hide):
    """None if it is rejected, as a variant is where it does not apply."""
    blocks.cache_clear()
    began = time.process_time()
    try:
        with open_tree(content, hide) as tree:
            digest_of(tree)
    except RejectedError:
        return None
    return 1000 * (time.process_time() - began)


def main(corpus="demo"):
    units = load_corpus(corpus, Path.cwd()).units
    plain = [(unit, milliseconds(unit.content, unit.hide)) for unit in units]
    plain = [(unit, cost) for unit, cost in plain if cost is not None]
    print(f"{len(plain)} units; median {statistics.median(it for _, it in plain):.2f} ms unchanged")
    print(f"{'variant':16}{'applies':>8}{'median':>8}{'p90':>8}{'worst':>8}  (added ms)")
    for name, variant in BUILT_IN.items():
        costs = [(milliseconds(Varied(it.content, variant), it.hide), own) for it, own in plain]
        added = sorted(cost - own for cost, own in costs if cost is not None)
        shown = [added[int(share * (len(added) - 1))] for share in (0.5, 0.9, 1) if added]
        print(f"{name:16}{len(added):8}" + "".join(f"{it:8.1f}" for it in shown))


if __name__ == "__main__":
    main(*sys.argv[1:])
