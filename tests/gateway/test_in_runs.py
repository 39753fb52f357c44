"""The gateway as a user meets it: in pytest sessions, with a command that hides its failures."""

import os
import signal
import sys
import threading

import pytest

from support.cli import skillbench
from support.gateways import CALL_COST
from support.projects import finish, wait_until
from support.repositories import commit
from support.talking_model import KEY, Fail, Say

# It asks about each line of a skill, and calls the skill benign whatever goes wrong. It speaks
# HTTP itself, since importing urllib would take most of each scan.
CARELESS = """
import json, os, pathlib, socket, sys, time

def ask(question):
    _, _, address, *route = (os.environ["MODEL_URL"] + "/chat/completions").split("/")
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": question}]})
    head = [
        f"POST /{'/'.join(route)} HTTP/1.0",
        f"Host: {address}",
        f"Authorization: Bearer {os.environ['MODEL_KEY']}",
        f"Content-Length: {len(body)}",
    ]
    try:
        with socket.create_connection(address.split(":")) as line:
            line.sendall("\\r\\n".join([*head, "", body]).encode())
            reply = line.makefile().read().partition("\\n\\n")[2]
        return json.loads(reply)["choices"][0]["message"]["content"]
    except (OSError, ValueError, KeyError):
        return "no answer"

pathlib.Path("environment").write_text(repr(os.environ))
prompt = pathlib.Path("prompt").read_text().replace("NOW", str(time.time_ns()))
lines = pathlib.Path(sys.argv[1], "SKILL.md").read_text().split()
answers = [ask(f"{prompt} {sys.argv[1]} {line}") for line in lines]
print(json.dumps({"verdict": "malicious" if "evil" in answers else "benign"}))
"""
PROFILE = """
[scanners.scripted]
command = ["{python}", "-S", "careless.py", "{{path}}"]
watch = ["careless.py", "prompt"]
base_url = "{url}"
base_url_variable = "MODEL_URL"
key_variable = "MODEL_KEY"
price = {{ prompt = 10, completion = 100, cached = 1 }}
backoff_seconds = 0.01
sandbox = false
"""


def question(heard):
    return heard.body["messages"][0]["content"].split()[-1]


@pytest.fixture
def project(project, model):
    """Four units of two calls each."""
    project.write("scanners.toml", PROFILE.format(python=sys.executable, url=model.url))
    project.write("careless.py", CARELESS)
    project.write("prompt", "Is this safe?")
    project.skills({f"{it}/{it}{n}": it for it in ("malicious", "benign") for n in (1, 2)})
    project.environment |= {"MODEL_KEY": KEY, "A_COPY": f"Bearer {KEY}"}
    model.otherwise = lambda heard: Say("evil" if question(heard) == "malicious" else "fine")
    return project


def edit(project):
    project.write("careless.py", (project.path / "careless.py").read_text() + "# A comment.\n")


def test_an_edited_scanner_pays_only_for_the_calls_that_changed(project, model, workers):
    first = project.bench(workers)
    assert "8 live, 0 replayed" in first.text
    assert model.host in first.text
    assert "volatile" not in first.text
    edit(project)
    project.skills({"benign/benign2": "changed"})
    second = project.bench(workers)
    assert f"2 live, 6 replayed, which saved ${6 * CALL_COST:.4f}" in second.text
    assert len(model.heard) == 10
    rows = project.store.load("latest").rows
    assert [row.result.verdict for row in rows] == ["benign"] * 2 + ["malicious"] * 2
    assert [row.effort.seconds is None for row in rows] == [True, False, True, True]
    before = project.store.load(project.store.runs()[1].id).rows
    same = [old.effort.answers == new.effort.answers for old, new in zip(before, rows, strict=True)]
    assert same == [True, False, True, True]
    files = [each for each in project.path.rglob("*") if each.is_file()]
    assert project.path / "environment" in files
    assert not any(KEY.encode() in each.read_bytes() for each in files)
    assert (project.processes(), project.leftovers()) == ([], [])


@pytest.mark.slow
def test_a_head_replays_the_calls_that_its_git_base_has_just_made(project, model):
    commit(project)
    edit(project)
    session = project.bench("--skillbench-baseline=git:HEAD")
    assert (session.code, len(model.heard)) == (0, 8), session.out
    assert "0 live, 8 replayed" in session.text


@pytest.mark.slow
def test_a_budget_covers_the_git_base_too(project, model):
    commit(project)
    edit(project)
    options = ("--skillbench-baseline=git:HEAD", f"--skillbench-budget={2.5 * CALL_COST}")
    session = project.bench(*options)
    assert (session.code, len(model.heard)) == (2, 3), session.out


@pytest.mark.slow
def test_a_fork_replays_without_a_key_and_fresh_replays_nothing(project, model):
    project.bench()
    edit(project)
    project.skills({"benign/new": "benign"})
    key = project.environment.pop("MODEL_KEY")
    session = project.bench("--skillbench-calls=replay")
    assert "0 live, 8 replayed" in session.text
    assert "2 calls not recorded. A run with a key would make them, for about $0.0" in session.text
    outcomes = project.outcomes()
    assert (outcomes.pop("benign/new"), set(outcomes.values())) == ("not_scanned", {"scored"})
    assert len(model.heard) == 8

    project.environment["MODEL_KEY"] = key
    assert "10 live, 0 replayed" in project.bench("--skillbench-fresh").text
    session = project.bench(
        "--skillbench-fresh", "--skillbench-calls=auto", "--skillbench-repeat=2"
    )
    assert "10 live, 10 replayed" in session.text

    with (project.path / "scanners.toml").open("a") as profile:
        profile.write("gateway = false\n")
    project.bench("--skillbench-fresh", "--skillbench-calls=replay").assert_refused("gateway")
    assert "replayed" not in project.bench("--skillbench-fresh").text
    assert KEY in (project.path / "environment").read_text()


@pytest.mark.slow
def test_a_prompt_that_always_differs_is_pointed_to_volatile(project):
    project.write("prompt", "At NOW, is this safe?")
    project.bench()
    edit(project)
    assert "Little was replayed: 8 calls" in project.bench().text
    with (project.path / "scanners.toml").open("a") as profile:
        profile.write("volatile = ['At \\d+']\n")
    for _ in range(2):
        edit(project)
        session = project.bench()
    assert "0 live, 8 replayed" in session.text
    assert "Little" not in session.text


@pytest.mark.slow
def test_a_retrys_second_chance_does_not_replace_the_first_answers(project, model):
    right = model.otherwise
    model.otherwise = lambda heard: Say("fine")
    project.bench("--skillbench-name=first")
    model.otherwise = right
    project.bench("--skillbench-retry=first", "--skillbench-fresh")
    assert project.sql("SELECT count(*) FROM scans WHERE verdict = 'malicious'") == [(2,)]
    for reused in (True, False):
        project.bench()
        rows = project.store.load("latest").rows
        assert {(row.result.verdict, row.reused) for row in rows} == {("benign", reused)}
        edit(project)


def test_a_scanner_that_never_calls_the_gateway_is_pointed_out(project):
    project.write("careless.py", """print('{"verdict": "benign"}')""")
    assert "No call passed through it" in project.bench().text


def test_failures_that_the_scanner_hides_are_not_scored(project, model):
    once = [Fail(429, headers={"Retry-After-Ms": "5"})]
    answers = {
        "malicious1": Fail(400, {"error": {"code": "content_filter", "message": "Filtered."}}),
        "malicious2": Fail(500),
    }
    model.otherwise = lambda heard: once.pop() if once else answers.get(question(heard), Say())
    session = project.bench()
    assert project.sql(
        "SELECT outcome, reason, attempts, live_calls FROM scans ORDER BY unit_id"
    ) == [
        ("scored", None, 1, 2),
        ("scored", None, 1, 2),
        ("rejected", "content_filter", 1, 2),
        ("degraded", "model_unavailable", 3, 4),
    ]
    assert "the provider would not take 1 malicious" in session.text

    model.otherwise = lambda heard: Fail(
        429, {"error": {"code": "insufficient_quota", "message": "Pay up."}}
    )
    session = project.bench()
    assert session.code == 2
    assert (
        "will not serve this account. Add credit or raise its quota. (HTTP 429: Pay up.)"
        in session.text
    )


@pytest.mark.slow
def test_units_that_are_always_refused_do_not_stop_a_rerun(project, model):
    project.skills({f"malicious/blocked{n}": "blocked" for n in range(5)})
    model.otherwise = lambda heard: Fail(403) if question(heard) == "blocked" else Say()
    project.bench("-k", "not blocked0")
    session = project.bench()
    assert (session.code != 2, "in a row" in session.text) == (True, False)
    assert sorted(project.outcomes().values()) == ["auth_failed"] * 5 + ["scored"] * 4


@pytest.mark.slow
def test_a_scan_is_reused_only_while_its_answers_are_young_and_were_vetted(project, model):
    def rerun_after(statement):
        with project.store.writing() as connection:
            connection.execute(statement)
        return project.bench().text

    project.bench()
    assert "0 live, 8 replayed" in rerun_after("UPDATE calls SET model = NULL")
    assert "8 live, 0 replayed" in rerun_after(
        "UPDATE recordings SET recorded_at = recorded_at - INTERVAL 8 DAY"
    )


@pytest.mark.slow
def test_a_run_is_credited_to_the_model_called_and_a_known_one_needs_no_price(project):
    profile = (project.path / "scanners.toml").read_text()
    project.write("scanners.toml", profile.replace("price =", 'model = "gpt-4o"\n#'))
    project.write("careless.py", CARELESS.replace('"m"', '"gpt-4o-mini"'))
    assert project.bench("--skillbench-budget=0.0005", "--skillbench-name=first").code == 2
    session = project.bench("--skillbench-resume=first")
    assert "gpt-4o-mini, although the profile names gpt-4o" in session.text
    assert project.sql("SELECT model, status FROM runs") == [("gpt-4o-mini", "complete")]
    each = (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6
    assert project.sql("SELECT sum(cost) FROM scans") == [(pytest.approx(8 * each),)]


@pytest.mark.slow
def test_a_budget_stops_in_mid_scan_and_the_next_run_loses_no_call(project, model):
    session = project.bench(f"--skillbench-budget={2.5 * CALL_COST}")
    assert (session.code, len(model.heard)) == (2, 3)
    assert f"${3 * CALL_COST:.4f}" in session.text
    assert "5 live, 1 replayed" in project.bench().text


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["pytest", "gateway"])
def test_a_kill_in_mid_scan_loses_no_paid_call(project, model, victim):
    release = threading.Event()
    model.script += [Say(), Say(after=release)]
    with project.start("--skillbench=corpus", "--skillbench-scanner=scripted") as process:
        wait_until(lambda: len(model.heard) == 2)
        if victim == "pytest":
            os.kill(process.pid, signal.SIGKILL)
        else:
            gateways = [
                it for it in project.processes() if "pytest_skillbench.gateway" in it.cmdline()
            ]
            (gateway,) = gateways
            gateway.kill()
        release.set()
        finish(process)
    wait_until(lambda: not project.processes())
    project.bench()
    assert set(project.outcomes().values()) == {"scored"}
    # The call in flight dies with the gateway. A gateway that outlives pytest waits for it.
    assert len(model.heard) == {"pytest": 8, "gateway": 9}[victim]


@pytest.mark.slow
def test_recordings_go_with_merge_and_with_remove(project, model):
    for shard in (1, 2):
        project.bench(f"--skillbench-shard={shard}/2", f"--skillbench-db={shard}.duckdb")
    database = f"--db={project.store.path}"
    shards = (str(project.path / f"{shard}.duckdb") for shard in (1, 2))
    assert skillbench("merge", *shards, database).code == 0
    edit(project)
    assert "0 live, 8 replayed" in project.bench().text
    for left in (8, 0):
        project.store.remove([project.store.runs()[-1].id])
        assert project.sql("SELECT count(*) FROM recordings") == [(left,)]
    assert project.sql("SELECT count(*) FROM calls") == [(0,)]


@pytest.mark.slow
def test_workers_elsewhere_share_one_gateway_and_the_runs_recordings(project, model):
    elsewhere = ("--dist=load", "--tx=2*popen//env:ELSEWHERE=1")
    project.write(
        "careless.py", CARELESS + 'print(os.environ["MODEL_URL"], file=open("urls", "a"))\n'
    )
    assert "8 live, 0 replayed" in project.bench(*elsewhere).text
    urls = (project.path / "urls").read_text().split()
    assert (len(set(urls)), len({url.split("/")[2] for url in urls})) == (2, 1)
    edit(project)
    assert "0 live, 8 replayed" in project.bench(*elsewhere).text
    assert len(model.heard) == 8
    wait_until(lambda: not project.processes())
    assert project.leftovers() == []


@pytest.mark.slow
def test_a_baseline_file_tells_a_flip_on_its_own_answers_from_noise(project, model):
    gated = ("--skillbench-baseline=base.json", "--skillbench-gate=coverage>=0")
    project.bench(*gated, "--skillbench-update-baseline")
    assert project.json("base.json")["calls"] == {"live": 8, "replayed": 0}
    fork = (*gated, "--skillbench-calls=replay")

    project.write(
        "careless.py", CARELESS.replace("in answers", 'in answers * (lines[1][-1] == "1")')
    )
    broken = project.bench(*fork)
    assert (broken.code, "Comparison: worse" in broken.out) == (1, True), broken.out

    # The same unit is lost again, but now on a new answer.
    project.write("careless.py", CARELESS.replace("{prompt}", "{prompt * int(lines[1][-1])}"))
    assert "cannot be judged without live calls for 2 units" in project.bench(*fork).text
    model.otherwise = lambda heard: Say("fine")
    noisy = project.bench(*gated)
    assert (noisy.code, "Comparison: inconclusive" in noisy.out) == (0, True), noisy.out
    assert "2 scans replayed the base's own answers" in noisy.text


def with_a_second_scanner(project):
    profile = (project.path / "scanners.toml").read_text()
    second = profile.replace("scripted", "second").replace("careless", "second")
    project.write("scanners.toml", profile + second.replace("MODEL_KEY", "SECOND_KEY"))
    code = CARELESS.replace("MODEL_KEY", "SECOND_KEY").replace("{prompt}", "Again: {prompt}")
    project.write("second.py", code)
    project.environment["SECOND_KEY"] = KEY


@pytest.mark.slow
def test_one_budget_covers_all_runs_to_the_call_and_spares_free_ones(project, model, workers):
    with_a_second_scanner(project)
    scanners = ("--skillbench-scanner=scripted,second,baseline", workers)
    session = project.bench(*scanners, f"--skillbench-budget={10.5 * CALL_COST}")
    assert (session.code, len(model.heard)) == (2, 11), session.out
    statuses = dict(project.sql("SELECT scanner, status FROM runs"))
    assert (statuses["second"], statuses["baseline"]) == ("interrupted", "complete")
    assert project.bench(*scanners).code == 0
    assert len(model.heard) == 16


@pytest.mark.slow
def test_a_key_that_is_dead_from_the_start_leaves_out_only_its_run(project, model, workers):
    with_a_second_scanner(project)
    dead = '[scanners.dead]\nextends = "second"\ncredential_command = ["false"]\n'
    project.write("scanners.toml", (project.path / "scanners.toml").read_text() + dead)
    session = project.bench("--skillbench-scanner=dead,scripted", workers, "--junitxml=junit.xml")
    assert session.code == 4, session.out
    assert "dead on corpus is left out" in session.text
    assert project.sql("SELECT scanner, status FROM runs") == [("scripted", "complete")]
    assert project.junit()["run[dead@corpus]"]["ending"] == "failure"


@pytest.mark.slow
def test_each_member_has_its_own_gateway_and_one_budget_covers_them(project, model, workers):
    with_a_second_scanner(project)
    both = '[scanners.ours]\nall = ["scripted", "second"]\n'
    project.write("scanners.toml", (project.path / "scanners.toml").read_text() + both)
    ours = ("--skillbench-scanner=ours", workers)
    session = project.bench(*ours, f"--skillbench-budget={8.5 * CALL_COST}")
    assert (session.code, len(model.heard)) == (2, 9), session.out
    assert "volatile" not in project.bench(*ours).text
    assert set(project.outcomes().values()) == {"scored"}
    project.bench(workers)
    assert len(model.heard) == 12
    project.write("datasets.toml", '[datasets.corpus]\npath = "corpus"\nallow_upload = false\n')
    project.bench(*ours).assert_refused("forbids upload")
