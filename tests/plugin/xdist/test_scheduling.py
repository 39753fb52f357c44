"""The paced scheduler, on xdist's own class, with workers that only note what they are sent."""

from types import SimpleNamespace

import pytest

from pytest_skillbench.plugin.xdist.controller import PacedScheduling


class Worker:
    def __init__(self, name):
        self.gateway = SimpleNamespace(id=name)
        self.shutting_down = False
        self.held, self.batches = [], []

    def send_runtest_some(self, indices):
        self.held += indices
        self.batches.append(list(indices))

    def shutdown(self):
        self.shutting_down = True


@pytest.fixture
def deal(pytester):
    def deal(seconds):
        """The batches in which items of these durations were sent, in the items' order."""
        config = pytester.parseconfig("--tx=2*popen", "--maxschedchunk=1")
        scheduler, workers = PacedScheduling(config), [Worker("a"), Worker("b")]
        for worker in workers:
            scheduler.add_node(worker)
            scheduler.add_node_collection(worker, list(map(str, range(len(seconds)))))
        scheduler.schedule()
        while busy := [worker for worker in workers if worker.held]:
            for worker in busy:
                # A real worker starts an item only once it knows what follows.
                assert len(worker.held) > 1 or worker.shutting_down or not scheduler.pending
                item = worker.held.pop(0)
                scheduler.mark_test_complete(worker, item, seconds[item])
        assert all(worker.shutting_down for worker in workers)
        batches = sorted(batch for worker in workers for batch in worker.batches)
        assert [item for batch in batches for item in batch] == list(range(len(seconds)))
        return batches

    return deal


@pytest.mark.parametrize("seconds", [[2] * 200, [0.001, 0.001, 0.001, 30] * 50])
def test_items_go_singly_while_any_is_slow(deal, seconds):
    assert {len(batch) for batch in deal(seconds)[2:]} == {1}


def test_quick_items_go_in_batches_until_a_slow_one_ends(deal):
    batches = deal([0.001] * 2000 + [2] * 500)
    assert {len(batch) for batch in batches if 200 < batch[0] < 1900} == {32}
    assert {len(batch) for batch in batches if batch[0] > 2100} == {1}
