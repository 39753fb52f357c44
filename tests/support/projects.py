"""A user's project, in which tests run real pytest sessions as real processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil

from pytest_skillbench.store.database import Store
from support import warm_python
from support.shortcuts import start_warm_server

SCRIPTED = '[scanners.scripted]\ncallable = "scripted:scan"\ndeterministic = true\n'
WATCHED = SCRIPTED + 'watch = ["scripted.py"]\n'
BENCH = ("--skillbench=corpus", "--skillbench-scanner=scripted")
# Other installed plugins would double the start-up of every session.
PLUGINS = "-p xdist -p timeout -p pytest_skillbench"
PATIENCE = 120


@dataclass
class Session:
    code: int
    out: str

    @property
    def text(self):
        """The output without its line breaks, which depend on the width."""
        return " ".join(self.out.split())

    @property
    def node_ids(self):
        return [line for line in self.out.splitlines() if line.startswith("skillbench::")]

    def assert_refused(self, *phrases):
        assert self.code == 4, self.out
        assert "Traceback" not in self.out
        for phrase in phrases:
            assert phrase in self.text, self.out


class Project:
    def __init__(self, path, temp):
        self.path, self.temp = path, temp
        self.environment = {
            "TMPDIR": str(temp),
            "COLUMNS": "80",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": PLUGINS,
        }
        self.store = Store(path / ".skillbench" / "results.duckdb")
        self.write("pytest.ini", "[pytest]\n")
        self.write("scanners.toml", WATCHED)
        shutil.copy(Path(__file__).with_name("scripted_scanner.py"), path / "scripted.py")

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, errors="surrogateescape")
        return file

    def skills(self, scripts):
        """Each id, such as malicious/a, with what the scripted scanner is to do on it."""
        for unit_id, script in scripts.items():
            name = ascii(unit_id.partition("/")[2]).strip("'")
            self.write(f"corpus/{unit_id}/SKILL.md", f"{script}\n{name}\n")

    def full_environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        return inherited | self.environment

    @contextmanager
    def start(self, *args, cwd=".", **options):
        """A cold session in its own process group, which is gone when the context ends."""
        process = subprocess.Popen(
            [sys.executable, "-m", "pytest", *map(str, args)],
            cwd=self.path / cwd,
            env=self.full_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, 9)

    def pytest(self, *args, cwd=".", cold=False, **options):
        """``cold`` starts a new interpreter, for tests of what a session imports or inherits."""
        if cold or options:
            with self.start(*args, cwd=cwd, **options) as process:
                return finish(process)
        command = ["-m", "pytest", *map(str, args)]
        with open(os.devnull) as nothing, tempfile.TemporaryFile("a+b") as output:
            streams = {0: nothing.fileno(), 1: output.fileno(), 2: output.fileno()}
            place = self.path / cwd, self.full_environment()
            code = warm_python.call(start_warm_server(), command, streams, *place, PATIENCE)
            output.seek(0)
            return Session(code, output.read().decode())

    def bench(self, *args, **options):
        return self.pytest(*BENCH, *args, **options)

    def scans(self):
        """What the scripted scanner was shown, in order."""
        log = self.path / "scans.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines]

    def scanned(self):
        """The names of the skills that were scanned since the last call."""
        names = [scan["name"] for scan in self.scans()]
        (self.path / "scans.log").unlink(missing_ok=True)
        return names

    def outcomes(self, run="latest"):
        return {row.unit.id: row.result.outcome.value for row in self.store.load(run).rows}

    def sql(self, query):
        with self.store.reading() as connection:
            return connection.execute(query).fetchall()

    def json(self, name):
        return json.loads((self.path / name).read_text())

    def junit(self, name="junit.xml"):
        """Each case's ending (passed, skipped, failure or error) and properties, by name."""
        cases = {}
        for case in ElementTree.parse(self.path / name).iter("testcase"):
            endings = [it.tag for it in case if it.tag in ("skipped", "failure", "error")]
            properties = {it.get("name"): it.get("value") for it in case.iter("property")}
            assert case.get("name") not in cases
            cases[case.get("name")] = {"ending": [*endings, "passed"][0], **properties}
        return cases

    def processes(self):
        """Those that still run with this project's temporary folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TMPDIR", "").startswith(str(self.temp)):
                    found.append(process)
        return found

    def leftovers(self):
        return [path.name for path in self.temp.iterdir() if not path.name.startswith("pytest-of")]


def finish(process):
    out, _ = process.communicate(timeout=PATIENCE)
    return Session(process.returncode, out.decode())


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.02)
    return result
