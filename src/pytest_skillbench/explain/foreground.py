"""One scan, with someone watching. It belongs to no run, and is not stored."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.explain.evidence import files_on_disk, judged, with_lines
from pytest_skillbench.explain.targets import ScanTarget
from pytest_skillbench.gateway.protocol import Subject
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Scan
from pytest_skillbench.model.text import first_few
from pytest_skillbench.model.unit import Label, Unit, Varied
from pytest_skillbench.runs.benchmark import DEFAULT_SCANNER
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.runs.revisiting import Revisited
from pytest_skillbench.runs.rootdir import project_asks_for_sandbox
from pytest_skillbench.runs.scanning import stage_and_scan
from pytest_skillbench.runs.survey import before_any_run
from pytest_skillbench.scanners.client import ScannerClient
from pytest_skillbench.scanners.derived import derive
from pytest_skillbench.scanners.process import OutputRelay
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.routing import CallTerms, Notify
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import digest_of, staged, workspace
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError, Tree
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.unit_details import FilesOnDisk, ScanDetails, severity_ranks

# For the scanners that we call as libraries: their own program, and its flag for each option.
_OWN_COMMANDS = {
    "cisco": (
        "skill-scanner",
        {
            "lenient": "--lenient",
            "policy": "--policy",
            "custom_rules": "--custom-rules",
            "cel_mode": "--cel-mode",
            "behavioral": "--use-behavioral",
            "trigger": "--use-trigger",
            "osv": "--use-osv",
            "model": "--use-llm",
            "meta": "--enable-meta",
            "adjudicate": "--adjudicate",
            "rule_packs": "--rule-packs",
        },
    ),
    "skillspector": (
        "skillspector",
        {
            "static": "--no-llm",
            "yara_rules": "--yara-rules-dir",
            "baseline": "--baseline",
            "shipped_baseline": "--use-shipped-baseline",
        },
    ),
}


@dataclass(frozen=True)
class ForegroundScan:
    """The job of ``skillbench scan``. ``of`` checks it before anything is started or sent."""

    target: ScanTarget
    scanner: Scanner
    store: Store

    @classmethod
    def of(
        cls, target: ScanTarget, name: str | None, store: Store, rootdir: Path, *, pdb: bool
    ) -> "ForegroundScan":
        """Loads the scanner ``name``, or else that of the unit's run, or of the latest."""
        run = target.run or next(iter(store.runs()), None)
        scanner = load_scanner(name or (run.scanner.name if run else DEFAULT_SCANNER), rootdir)
        info = scanner.info
        if info.model_backed and target.no_upload:
            raise SetupError(
                f"The dataset {first_few(target.no_upload)} forbids upload (allow_upload = false), "
                f"and the scanner {info.name} sends skill content to "
                f"{info.uploads_to or 'a model'}. Choose a static scanner."
            )
        if pdb and all(leaf.profile.driver == "command" for leaf in scanner.leaves):
            raise SetupError(
                f"--pdb needs a scanner that is called as Python, and {info.name} is a program of "
                "its own. Use --keep=DIR, and run the command that it prints under a debugger."
            )
        was_confined = bool(run and run.scanner.name == info.name and run.scanner.sandboxed)
        asked = was_confined or project_asks_for_sandbox()
        return cls(target, confine(scanner, target.corpus, store.path, asked=asked), store)

    def keep(self, folder: Path) -> Path:
        """Stages a separate copy in ``folder``, which holds nothing that the scanner writes."""
        if isinstance(self.target.content, Varied):
            raise SetupError(
                "--keep does not take a variant, which exists only while it is scanned. "
                "skillbench show has a short diff, and --pdb or breakpoint() stops the scanner."
            )
        with self._tree() as tree, workspace() as copies, staged(tree, copies) as copy:
            kept = folder.absolute() / tree.name
            if os.path.lexists(kept):
                raise SetupError(
                    f"{kept} exists already. Remove it, or give --keep another folder."
                )
            try:
                shutil.copytree(copy.path, kept, symlinks=True)
            except OSError as error:
                raise SetupError(f"Cannot keep the copy: {error}. Choose another folder.") from None
        return kept

    def by_hand(self, kept: Path) -> str | None:
        """A shell command that runs the scanner without us. None for one that is a server."""
        commands = []
        for leaf in self.scanner.leaves:
            if words := _command_line(leaf, str(kept)):
                in_rootdir = leaf.profile.works_in_rootdir and leaf.rootdir != Path.cwd()
                moving = f"cd {shlex.quote(str(leaf.rootdir))} && " * in_rootdir
                commands.append(leaf.secrets().mask(moving + shlex.join(words)))
        return "; ".join(commands) or None

    def run(self, relay: OutputRelay, notify: Notify) -> tuple[ScanDetails, FilesOnDisk]:
        """Scans the target with no deadline, since a debugger may be waiting."""
        target = self.target
        with self._tree() as tree:
            digest = digest_of(tree)
            members: dict[str, ScanDetails] = {}

            def scan_by(leaf: Scanner) -> tuple[Scan, bool]:
                scan = self._scan(leaf, digest, relay, notify)
                if leaf is not self.scanner:  # its output has been shown as it came
                    members[leaf.info.name] = _gravest_first(scan.model_copy(update={"log": None}))
                return scan, False

            scan = (
                derive(self.scanner, scan_by) if self.scanner.members else scan_by(self.scanner)[0]
            )
            changed = target.digest not in (None, digest)
            problem = "Its files have changed since the run." if changed else None
            on_disk = files_on_disk(Revisited(target.content, tree, problem), scan.components)
            details = with_lines(_gravest_first(scan).model_copy(update={"members": members}), tree)
        policy = target.run.policy if target.run else Policy()
        return (judged(details, target.label, policy) if target.label else details), on_disk

    def _scan(self, scanner: Scanner, digest: str, relay: OutputRelay, notify: Notify) -> Scan:
        # Model calls are replayed and recorded as in a run, so that none is paid for twice.
        retries = tuple(run.id for run in self.store.runs() if run.scope.retry_of)
        terms = CallTerms(database=self.store.path, retries=retries)
        target = self.target
        subject = Subject(unit_id=target.name, digest=digest, repeat=1)
        unit = Unit(target.name, Label.BENIGN, target.content, {}, "unknown", hide=target.hide)
        with (
            closing(Stop()) as stop,
            workspace() as own,
            workspace() as copies,
            ScannerClient(
                scanner, own, None, stop=stop, notify=notify, terms=terms, onlooker=relay
            ) as client,
        ):
            return stage_and_scan(
                unit, lambda path: client.scan(path, None, subject), copies, blind=target.blind
            )

    @contextmanager
    def _tree(self) -> Iterator[Tree]:
        target = self.target
        try:
            with before_any_run(), open_tree(target.content, target.hide, target.blind) as tree:
                yield tree
        except RejectedError as rejected:
            raise SetupError(f"{target.name} cannot be scanned. {rejected}") from None


def _gravest_first(scan: Scan) -> ScanDetails:
    ranks = severity_ranks({it.severity for it in scan.findings}) if scan.findings else {}
    findings = sorted(scan.findings, key=lambda it: (it.artefact, -ranks[it.severity]))
    return ScanDetails.model_validate(vars(scan) | {"findings": [*map(vars, findings)]})


def _command_line(scanner: Scanner, path: str) -> list[str] | None:
    driver, options = scanner.profile.driver, scanner.profile.options(scanner.rootdir)
    if driver == "command":
        own = ["aig-skill-scan"] if options.get("host_module") else []
        places = {"path": path, "output": "report.json"}
        fill = re.compile(r"\{(path|output)\}").sub
        return own + [fill(lambda match: places[match[1]], it) for it in options["command"]]
    if driver == "function":
        module, _, name = options["callable"].partition(":")
        keywords = "".join(f", {key}={value!r}" for key, value in options["keywords"].items())
        call = f"import sys, {module}; print({module}.{name}(sys.argv[1]{keywords}))"
        return [scanner.python, "-c", call, path]
    if driver not in _OWN_COMMANDS:
        return None
    program, flags = _OWN_COMMANDS[driver]
    words, options = ["scan", path, "--format", "json"], options | {"static": not options["model"]}
    for key, flag in flags.items():
        if value := options.get(key):
            words += [flag, *([] if value is True else [value] if type(value) is str else value)]
    beside = Path(scanner.python).with_name(program)
    return [str(beside) if beside.exists() else program, *words]
