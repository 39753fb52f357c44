"""The command that starts a process in the sandbox, and the folders that it shares with us."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.gateway.protocol import GatewayAddress
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.host.cleanup import remove
from pytest_skillbench.scanners.reader import last_lines
from pytest_skillbench.scanners.sandbox.overlay import Overlay
from pytest_skillbench.staging.copy import workspace

NOBODY = 65534
GATEWAY_SOCKET = "/run/gateway"
UBUNTU_LIMIT = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_TRIAL_SECONDS = 60
_NAMESPACES = ("ipc", "pid", "net", "uts", "cgroup-try")
# Root's own id would keep an owner's rights over the system's files and devices, even with no
# capability and under another name. So root sets up the sandbox, and then really becomes nobody.
_ROOT_KEEPS = ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP")
_BECOME_NOBODY = (
    *(f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=-all", "--bounding-set=-all", "--pdeathsig=keep", "--"),
)


@dataclass(frozen=True)
class Sandbox:
    """How one scanner is confined on this machine."""

    bwrap: str
    setpriv: str | None
    """Only for root."""
    shown: tuple[str, ...]
    """Real paths, to be read only. None is inside another."""
    links: tuple[tuple[str, str], ...]
    """Each link on the way to them, and its target."""
    folders: tuple[str, ...]
    """These exist, even if nothing in them is shown."""
    user_base: str | None = None
    """Where ``pip install --user`` put packages that the scanner imports."""
    overlay: Overlay | None = None

    def command(
        self, program: Sequence[str], scratch: Path, gateway: GatewayAddress | None = None
    ) -> list[str]:
        """The command that runs ``program`` confined. It makes the scratch folder and inbox."""
        inbox = _inbox(scratch)
        for folder in (scratch, inbox):
            folder.mkdir(mode=0o700, exist_ok=True)
            self._hand_over(folder)
        mounts = [("--ro-bind", path, path) for path in self.shown]
        mounts += [("--symlink", target, link) for link, target in self.links]
        if self.overlay:
            mounts = self.overlay.within(mounts)
        self._furnish_home(scratch, [Path(path) for *_, path in mounts])
        mounts += [("--bind", str(folder), str(folder)) for folder in (scratch, inbox)]
        if gateway is not None:
            if self.setpriv:
                gateway.calls.chmod(0o666)  # its folder keeps the machine's other users out
            mounts.append(("--ro-bind", str(gateway.calls), GATEWAY_SOCKET))
        parents = {str(parent) for *_, path in mounts for parent in Path(path).parents}
        folders = sorted({*parents, *self.folders} - {"/", "/tmp", "/dev", "/dev/shm"})
        # Many programs write to these two whatever TMPDIR says, so both are the scratch folder.
        # What else lies below them stands on read-only ground, like the rest.
        temporary = ("/tmp", "/dev/shm")
        grounds = [each for each in folders if os.path.dirname(each) in temporary]
        steps = [
            *((f"--unshare-{name}",) for name in _NAMESPACES),
            ("--hostname", "localhost", "--new-session", "--die-with-parent"),
            ("--as-pid-1",),  # no signal from inside can kill or stop the guard
            ("--cap-drop", "ALL"),
            *([("--cap-add", it) for it in _ROOT_KEEPS] if self.setpriv else [("--unshare-user",)]),
            ("--proc", "/proc", "--dev", "/dev"),
            *(("--bind", str(scratch), each) for each in temporary),
            *(("--tmpfs" if each in grounds else "--dir", each) for each in folders),
            *mounts,
            *(("--remount-ro", each) for each in (*grounds, "/dev", "/")),
            ("--chdir", "/", "--"),
            (self.setpriv, *_BECOME_NOBODY) if self.setpriv else (),
        ]
        return [self.bwrap, *(word for step in steps for word in step), *program]

    @contextmanager
    def lend(self, unit: Path, scratch: Path, end_scanner: Callable[[], None]) -> Iterator[Path]:
        """A copy of the unit that the process with this scratch folder can see.

        It is made out of the scanner's reach. Otherwise the scanner could turn one of its folders
        into a link meanwhile, and so steer our writes.
        """
        inbox, name = _inbox(scratch), os.urandom(4).hex()
        inbox.mkdir(mode=0o700, exist_ok=True)
        outside = scratch.with_name(name)
        try:
            shutil.copytree(unit, outside / unit.name, symlinks=True)
            self._hand_over(outside, *(outside.rglob("*") if self.setpriv else ()))
            outside.rename(inbox / name)
            yield inbox / name / unit.name
        finally:
            remove(str(outside))
            if not safely_emptied(inbox):
                end_scanner()
                remove(str(inbox))

    def check(self, python: str, environment: dict[str, str]) -> None:
        """Raises SetupError unless the scanner's interpreter starts in it."""
        with workspace() as folder:
            try:
                done = subprocess.run(
                    self.command([python, "-S", "-c", ""], folder / "tmp"),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    env=environment,
                    timeout=_TRIAL_SECONDS,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                cause = getattr(error, "strerror", "no answer")
            else:
                if done.returncode == 0:
                    return
                cause = last_lines(done.stderr, 2).rstrip(".") or f"exit code {done.returncode}"
        raise SetupError(f"the sandbox cannot be made ({cause}). {self._remedy(cause, python)}")

    def _remedy(self, cause: str, python: str) -> str:
        if not cause.startswith("bwrap:") or "execvp" in cause:
            if self.setpriv and "Permission denied" in cause:
                return f"Let every user read {python} and its libraries, or do not run as root."
            return f"Add what {python} needs in order to start to sandbox_read."
        in_container = "In a container, start it with --privileged, or run outside it."
        if self.setpriv:
            return f"Root needs the right to make namespaces. {in_container}"
        lift = f"sudo sysctl -w kernel.{UBUNTU_LIMIT.name}=0"
        with suppress(OSError):
            if UBUNTU_LIMIT.read_text().strip() == "1":
                return f"Ubuntu limits user namespaces. In CI, add a step that runs: {lift}"
        return (
            "It needs user namespaces, so the sysctl user.max_user_namespaces must not be 0, nor "
            f"kernel.unprivileged_userns_clone. {in_container}"
        )

    def _hand_over(self, *paths: Path) -> None:
        for path in paths if self.setpriv else ():
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)

    def _furnish_home(self, scratch: Path, visible: Sequence[Path]) -> None:
        """Adds links to the scratch folder, its home, so that ~/NAME leads to what is shown."""
        home = Path(os.path.realpath(os.path.expanduser("~")))
        for name in {it.relative_to(home).parts[0] for it in visible if home in it.parents}:
            with suppress(FileExistsError):
                # Else its name could be taken for one of the folders below /tmp.
                if not os.path.lexists(f"/tmp/{name}"):
                    (scratch / name).symlink_to(home / name)


def path_for_scanner(
    sandbox: Sandbox | None, unit: Path, scratch: Path, end_scanner: Callable[[], None]
) -> AbstractContextManager[Path]:
    """The path to give a scanner, whether or not it is confined."""
    return sandbox.lend(unit, scratch, end_scanner) if sandbox else nullcontext(unit)


def safely_emptied(folder: Path, keep: Container[str] = ()) -> bool:
    """Empties a folder. False if that needs force, which could follow a scanner's new link."""
    try:
        folder.chmod(0o700)
        for entry in folder.iterdir():
            if entry.name in keep:
                continue
            if stat.S_ISDIR(entry.lstat().st_mode):
                shutil.rmtree(entry)
            else:
                entry.unlink()
    except (OSError, RecursionError):
        return False
    return True


def _inbox(scratch: Path) -> Path:
    return scratch.with_name("in")


def find_tools() -> tuple[str, str | None]:
    """bwrap and, for root, setpriv. Raises SetupError."""
    if sys.platform != "linux":
        raise SetupError("the sandbox needs Linux. Use a Linux machine or virtual machine.")
    if (bwrap := shutil.which("bwrap")) is None:
        raise SetupError(
            "the sandbox needs bubblewrap, and there is no bwrap on PATH. Install it, as with: "
            "sudo apt-get install bubblewrap"
        )
    if os.geteuid() != 0:
        return os.path.abspath(bwrap), None
    if (setpriv := shutil.which("setpriv", path=os.defpath)) is None:
        raise SetupError(
            "the sandbox needs setpriv to give up root's rights. Install util-linux, or run as "
            "an ordinary user."
        )
    return os.path.abspath(bwrap), setpriv
