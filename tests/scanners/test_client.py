"""Retries, cost, renewal and pauses, with real processes and a model on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.model_server import KEY
from support.scanners import cancel, ended, eventually

NEW_KEY = "sk-renewed-9876543210"
PRICE = {"prompt": 3, "completion": 15}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)


@pytest.fixture
def login(rig):
    """A credential command that prints the file ``vault``, and counts its runs."""
    (rig.root / "vault").write_text(KEY)
    return ["sh", "-c", "echo >> logins; cat vault"]


def logins(rig):
    return (rig.root / "logins").read_text().count("\n")


def in_turn(*behaviours):
    remaining = list(behaviours)
    return lambda request: remaining.pop(0) if remaining else "ok"


def tokens(scan):
    return scan.effort.prompt_tokens, scan.effort.completion_tokens, scan.effort.cached_tokens


@pytest.mark.parametrize(
    ("price", "cost"),
    [(None, None), (PRICE, 450e-6), (PRICE | {"cached": 0.5}, 350e-6)],
)
def test_a_scan_is_priced_from_the_profile(rig, model, price, cost):
    scanner = rig.asker(model, price=price)
    scan = rig.scan(scanner)
    assert tokens(scan) == (100, 10, 40)
    assert (scan.effort.cost, scanner.info.priced) == (pytest.approx(cost), price is not None)


def test_every_attempts_tokens_are_counted(rig, model):
    model.behaviour = in_turn("malformed", 429)
    scan = rig.scan(rig.asker(model, price=PRICE))
    assert (ended(scan), scan.effort.attempts, tokens(scan)) == ("benign", 3, (200, 20, 80))
    assert scan.effort.cost == pytest.approx(900e-6)


def test_every_attempts_time_is_counted_and_unknown_usage_is_not_zero(rig):
    unit = rig.act("""
        time.sleep(0.1)
        answer['usage'] = {'prompt_tokens': 5, 'completion_tokens': 1}
        if not os.path.exists(path + '/tried'):
            open(path + '/tried', 'w')
            answer = {'outcome': 'degraded'}
    """)
    scan = rig.scan(rig.function(retries=1, backoff_seconds=0, price=PRICE), unit)
    assert (ended(scan), tokens(scan), scan.effort.cost) == ("benign", (None,) * 3, None)
    assert scan.effort.seconds >= 0.2


@pytest.mark.parametrize(("retries", "attempts"), [(None, 3), (0, 1), (4, 5)])
def test_retries_are_bounded(rig, model, retries, attempts):
    model.behaviour = 429
    scan = rig.scan(rig.asker(model, retries=retries))
    assert ended(scan) == "degraded:throttled"
    assert scan.effort.attempts == len(model.scans) == attempts


def test_a_timeout_is_not_paid_for_twice(rig, model):
    model.behaviour = "hang"
    scan = rig.scan(rig.asker(model), deadline=0.3)
    assert (ended(scan), scan.effort.attempts) == ("timeout:deadline", 1)


def test_one_throttled_worker_holds_back_another_until_cancelled(rig, model):
    model.behaviour = in_turn(429)
    scanner = rig.asker(model, retries=0, backoff_seconds=100)
    with rig.share(scanner) as shared:
        with rig.open(scanner, shared) as first:
            first.scan(rig.skill(), 60)
        with rig.open(scanner, shared) as second:
            threading.Timer(1, cancel, [second]).start()
            scan = second.scan(rig.skill(), 60)
    assert (ended(scan), len(model.scans)) == ("not_scanned:cancelled", 1)


def test_five_refusals_in_a_row_stop_all_workers_and_fewer_do_not(rig, model):
    model.behaviour = in_turn(*[403] * 4, "ok", *[401] * 5)
    scanner = rig.asker(model)
    with (
        rig.share(scanner) as shared,
        rig.open(scanner, shared) as one,
        rig.open(scanner, shared) as other,
    ):
        endings, stops = [], []
        for session in [one, other] * 5 + [one]:
            endings.append(session.scan(rig.skill(), 60).result.outcome)
            stops.append(session.stop.reason is not None)
    assert endings == ["auth_failed"] * 4 + ["scored"] + ["auth_failed"] * 5 + ["not_scanned"]
    assert stops == [False] * 9 + [True] * 2
    assert one.stop.reason == "5 scans in a row were refused. Renew the key in MOCK_KEY."


def test_a_scanner_that_keeps_its_own_key_is_stopped_too(rig):
    with rig.session(rig.function()) as session:
        for _ in range(5):
            assert session.stop.reason is None
            session.scan(rig.act("answer = {'outcome': 'auth_failed'}"), 60)
    assert "in a row" in session.stop.reason


def test_an_expired_key_is_renewed_once_for_all_workers(rig, model, login):
    scanner = rig.asker(model, credential_command=login)

    def work(shared):
        with rig.open(scanner, shared) as session:
            return ended(session.scan(rig.skill(), 60))

    with rig.share(scanner) as shared, ThreadPoolExecutor(3) as workers:
        model.keys = [NEW_KEY]
        (rig.root / "vault").write_text(NEW_KEY + "\n")
        assert list(workers.map(work, [shared] * 3)) == ["benign"] * 3
    assert logins(rig) == 2


def test_a_key_is_renewed_on_a_timer_before_any_refusal(rig, model, login):
    model.keys = None
    with rig.session(rig.asker(model, credential_command=login, refresh_seconds=1e-6)) as s:
        s.scan(rig.skill(), 60)
        (rig.root / "vault").write_text(NEW_KEY)
        s.scan(rig.skill(), 60)
    assert [request.key for request in model.scans] == [KEY, NEW_KEY]


def test_a_pause_holds_the_scan_outside_its_deadline_until_the_key_is_renewed(rig, model, login):
    scanner = rig.asker(model, credential_command=login)

    def renew():
        eventually(lambda: logins(rig) >= 8)  # after three seconds of rechecks
        (rig.root / "vault").write_text(NEW_KEY)

    with rig.share(scanner, interactive=True) as shared, rig.open(scanner, shared) as s:
        model.keys = [NEW_KEY]
        threading.Thread(target=renew).start()
        scan = s.scan(rig.skill(), 2.5)
    assert (ended(scan), scan.effort.attempts, s.stop.reason) == ("benign", 2, None)
    assert tokens(scan) == (100, 10, 40)
    paused, resumed = rig.notices
    assert "Pausing for up to 30 minutes. Log in again" in paused
    assert "work again" in resumed


def test_a_pause_that_runs_out_stops_the_run(rig, model, login):
    with rig.session(rig.asker(model, credential_command=login, pause_seconds=0.2)) as s:
        model.keys = []
        assert ended(s.scan(rig.skill(), 60)) == "auth_failed:key_refused"
        assert "still refused after 0.2 s" in s.stop.reason
        assert ended(s.scan(rig.skill(), 60)) == "not_scanned:credentials"


def test_cancel_ends_a_pause(rig, model):
    with rig.session(rig.asker(model, pause_seconds=600)) as session:
        model.keys = []
        threading.Thread(target=lambda: eventually(lambda: rig.notices) and cancel(session)).start()
        assert ended(session.scan(rig.skill(), None)) == "not_scanned:cancelled"


@pytest.mark.parametrize(("interactive", "renewable"), [(False, True), (True, False)])
def test_by_default_only_a_terminal_with_a_renewable_key_pauses(
    rig, model, login, interactive, renewable
):
    scanner = rig.asker(model, credential_command=login if renewable else None)
    with rig.share(scanner, interactive) as shared, rig.open(scanner, shared) as session:
        model.keys = []
        assert ended(session.scan(rig.skill(), 60)) == "auth_failed:key_refused"
    assert rig.notices == []


def test_a_skill_that_is_refused_for_its_content_does_not_pause_the_run(rig, model):
    model.behaviour = in_turn(403)
    with rig.session(rig.asker(model, pause_seconds=600)) as session:
        scans = [session.scan(rig.skill(), 60) for _ in range(2)]
    assert (list(map(ended, scans)), rig.notices) == (["auth_failed:key_refused", "benign"], [])


def test_a_session_on_its_own_gets_its_own_key(rig, model, login):
    with rig.open(rig.asker(model, credential_command=login), None) as session:
        assert ended(session.scan(rig.skill(), 60)) == "benign"


@pytest.mark.parametrize(
    "act",
    [
        "answer |= {'findings': [{'rule': echo, 'file': echo}, echo], 'risks': [echo]}",
        "answer = {'outcome': 'error', 'reason': echo, 'message': 'x' * 1990 + echo}",
        "answer = {'verdict': echo}",
        "raise OSError(echo)",
        "print(echo, flush=True); os._exit(1)",
    ],
)
def test_no_secret_survives_an_echo(rig, monkeypatch, login, act):
    monkeypatch.setenv("OTHER_TOKEN", 'hush"hush')
    monkeypatch.setenv("LOGIN", "named-as-hush")
    (rig.root / "vault").write_text("minted-hush")
    scanner = rig.function(credential_command=login, key_variable="MINTED", secrets=["LOGIN"])
    echo = "echo = ' '.join(os.environ[name] for name in ('MINTED', 'OTHER_TOKEN', 'LOGIN'))\n"
    stored = rig.scan(scanner, rig.act(echo + act)).model_dump_json()
    assert "***" in stored
    assert "hush" not in stored
    assert "minted" not in stored


@pytest.mark.parametrize(
    "echo", ["key", "key.split()[1] + 'x' * (65536 - 10)"], ids=["lines", "cut"]
)
def test_no_part_of_a_secret_survives_in_the_tail_of_a_log(rig, monkeypatch, echo):
    monkeypatch.setenv("SIGNING_KEY", "\n".join(f"line-{n}-of-a-long-key-hush" for n in range(5)))
    act = f"key = os.environ['SIGNING_KEY']; print({echo}, flush=True); os._exit(1)"
    message = rig.scan(rig.function(), rig.act(act)).result.message
    assert "exited with code 1" in message
    assert "hush" not in message


def test_a_minted_key_is_on_no_disk_and_no_command_line(rig, model):
    model.keys = None
    mint = ["sh", "-c", "echo minted-$((6 * 7))"]
    with rig.session(rig.asker(model, credential_command=mint)) as session:
        session.scan(rig.skill(), 60)
        files = [path.read_bytes() for path in rig.root.rglob("*") if path.is_file()]
        children = psutil.Process().children(recursive=True)
        lines = [" ".join(each.as_dict(["cmdline"], [])["cmdline"]) for each in children]
    assert model.scans[0].key == "minted-42"
    assert lines
    assert "minted-42" not in f"{files} {lines}"
