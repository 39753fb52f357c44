"""A real gateway process, and a test in the place of both worker and scanner."""

import itertools
import select
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import requests

from pytest_skillbench.gateway.client import GatewayClient, running_gateway
from pytest_skillbench.gateway.protocol import Begin, End, GatewaySetup, KeySource, Subject, Target
from pytest_skillbench.model.calls import Price
from pytest_skillbench.model.scan import Failed, Scored

KEY_VARIABLE = "MADE_UP_MODEL_LOGIN"
PRICE = Price(prompt=10, completion=100, cached=1)
CALL_COST = (600 * 10 + 400 * 1 + 100 * 100) / 1e6
BENIGN = Scored(verdict="benign", said="SAFE")
_NUMBERS = itertools.count()


def failed(outcome, reason):
    return Failed(outcome=outcome, reason=reason, message="As the scanner has it.")


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


@contextmanager
def gateway_to(model, database=None, **settings):
    usual = {
        "target": Target(base_url=model.url, model="m"),
        "keys": KeySource(name=KEY_VARIABLE, variable=KEY_VARIABLE),
        "run_id": f"run{next(_NUMBERS)}",
        "price": PRICE,
        "backoff_seconds": 0.02,
    }
    setup, notices = GatewaySetup(database=database, **usual | settings), []
    with (
        tempfile.TemporaryDirectory() as folder,
        running_gateway(setup, Path(folder), notices.append) as address,
    ):
        worker = Worker(address, model.url, notices)
        try:
            yield worker
        finally:
            worker.close()


class Worker:
    def __init__(self, address, base_url, notices):
        self.address, self.notices = address, notices
        self.lane = GatewayClient(address, lambda descriptor: select.select([descriptor], [], []))
        self.url = self.lane.url(base_url)
        self._others = []

    def another(self):
        self._others.append(Worker(self.address, self.url, self.notices))
        return self._others[-1]

    def close(self):
        for each in (self, *self._others):
            each.lane.close()

    def begin(self, digest=None, *, unit=None, repeat=1, **more):
        """Returns the digest, which is a new one unless it is given."""
        digest = digest or f"digest{next(_NUMBERS)}"
        assert self.lane.admit().stop is None
        subject = Subject(unit_id=unit or digest, digest=digest, repeat=repeat)
        self.lane.begin(Begin(subject=subject, **more))
        return digest

    def end(self, result=BENIGN, **more):
        return self.lane.end(End(result=result, **more))

    def post(self, text="Is it safe?", *, route="/chat/completions", headers=None, wait=60, **more):
        return requests.post(
            self.url + route,
            json={"model": "m", "messages": [{"role": "user", "content": text}], **more},
            headers={"Authorization": f"Bearer {self.lane.stand_in}", **(headers or {})},
            timeout=wait,
        )

    def ask(self, text="Is it safe?", **more):
        return self.post(text, **more).json()["choices"][0]["message"]["content"]

    def scan(self, digest, *questions, result=BENIGN, **begin):
        """The answers, and how each was served."""
        self.begin(digest, **begin)
        answers = [self.ask(question) for question in questions]
        return answers, served(self.end(result))


def served(tally):
    return [call.served.value for call in tally.calls]
