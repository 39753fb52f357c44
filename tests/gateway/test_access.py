"""The shared decisions, on a clock that the test moves."""

import asyncio
import itertools

from pytest_skillbench.gateway.credentials import KeyManager, KeyStatus
from pytest_skillbench.gateway.throttle import MAX_HOLD_SECONDS, Pacer
from pytest_skillbench.model.errors import SetupError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Login:
    """Gives a new key each time, as Bedrock does, and cannot check any."""

    renewable, source, broken = True, "credential_command", False

    def __init__(self):
        self.numbers = itertools.count(1)

    async def obtain(self):
        if self.broken:
            raise SetupError("The session has expired.")
        return f"key-{next(self.numbers)}"

    async def check(self, key):
        return KeyStatus.UNKNOWN, ""


def admitted(access):
    """The key that a scan may start with, or None if it must wait."""
    return None if asyncio.run(access.wait()) else access.key


def refuse_one_scan(access, clock):
    """Returns how many attempts it took, and why the run stops, if it does."""
    for attempts in range(10_000):
        while wait := asyncio.run(access.wait()):
            clock.now += wait
        if access.stop:
            return attempts, access.stop
        if not asyncio.run(access.scan_refused(access.generation, attempts)):
            return attempts + 1, access.stop
    raise AssertionError("The scan never ended.")


def test_fresh_keys_that_are_all_refused_stop_the_run_after_five_scans():
    clock = Clock()
    access = KeyManager(Login(), "key-0", clock=clock)
    endings = [refuse_one_scan(access, clock) for _ in range(5)]
    assert endings[:4] == [(2, None)] * 4
    assert "5 scans in a row" in endings[4][1]


def test_fresh_keys_that_are_all_refused_do_not_lengthen_a_pause():
    clock, notices = Clock(), []
    access = KeyManager(Login(), "key-0", pause=1800, notify=notices.append, clock=clock)
    stops = [refuse_one_scan(access, clock)[1] for _ in range(5)]
    assert stops[:4] == [None] * 4
    assert "still refused after 30 minutes" in stops[4]
    assert (clock.now, len(notices)) == (1800, 1)


def test_keys_that_change_during_every_attempt_do_not_retry_a_scan_for_ever():
    access = KeyManager(Login(), "key-0", refresh=0)
    again = []
    for refusals in range(4):
        admitted(access)
        generation = access.generation
        admitted(access)  # another worker's scan renews the key meanwhile
        again.append(asyncio.run(access.scan_refused(generation, refusals)))
    assert again == [True, True, True, False]


def test_calls_that_are_refused_together_renew_once():
    clock = Clock()
    access = KeyManager(Login(), "key-0", clock=clock)
    assert all(asyncio.run(access.call_refused(generation=0, sent=0)) for _ in range(96))
    assert access.key == "key-1"


def test_a_failing_login_pauses_at_once_and_says_why():
    clock, notices, login = Clock(), [], Login()
    access = KeyManager(login, "key-0", pause=600, notify=notices.append, clock=clock)
    login.broken = True
    assert asyncio.run(access.scan_refused(0, 0))
    assert "The session has expired." in notices[0]
    clock.now = 300
    assert admitted(access) is None
    clock.now, login.broken = 400, False
    assert admitted(access) == "key-1"


def test_a_failed_refresh_keeps_the_old_key():
    clock, login = Clock(), Login()
    access = KeyManager(login, "key-0", refresh=100, clock=clock)
    clock.now, login.broken = 101, True
    assert admitted(access) == "key-0"
    clock.now, login.broken = 162, False
    assert admitted(access) == "key-1"


def test_one_wave_of_throttling_slows_down_once_and_later_waves_double_it():
    pace = Pacer(first_hold=8)
    for _ in range(96):
        pace.slow_down(now=0)
    assert 8 <= pace.wait(now=0) <= 9
    pace.slow_down(now=8)
    assert 16 <= pace.wait(now=8) <= 18
    for wave in range(1, 20):
        pace.slow_down(now=1000 * wave)
    assert MAX_HOLD_SECONDS <= pace.wait(now=19_000) <= MAX_HOLD_SECONDS * 1.125


def test_after_a_hold_workers_start_one_by_one_until_scans_succeed():
    pace = Pacer(first_hold=8)
    pace.slow_down(now=0)
    assert len({pace.wait(now=0) for _ in range(5)}) == 5
    assert [pace.wait(now=8) == 0 for _ in range(3)] == [True, False, False]
    for _ in range(4):
        pace.speed_up(now=9)
    assert [pace.wait(now=9) for _ in range(3)] == [0, 0, 0]
