"""Scanners that scan nothing themselves, but derive each scan from their members' scans."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from pytest_skillbench.model.combination import Combination, Member
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import (
    Effort,
    Failed,
    Outcome,
    Scan,
    ScannerInfo,
    Scored,
    sum_if_known,
)
from pytest_skillbench.model.scanner_files import MAX_ENTRIES, shorter_list
from pytest_skillbench.model.unit import gravity
from pytest_skillbench.scanners.fingerprint import digest_of
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.scanner import Scanner

COMBINATION_KEYS = ("all", "any")

Ask = Callable[[str], Scan]
"""Gives the scan of one unit by the member of that name."""


class DerivedProfile(Profile):
    """The table of a scanner that has members, in place of a driver and a reader."""

    driver = "derived"

    def member_names(self) -> Sequence[str]:
        raise NotImplementedError

    def check_members(self, members: Sequence[Scanner]) -> None:
        """Raises SetupError if it cannot be made of these, which are in the order of the names."""

    def derive(self, ask: Ask, members: Sequence[Scanner]) -> Scan:
        """Its scan of a unit, without effort. It asks only for the scans that it needs."""
        raise NotImplementedError


def _members(value: Any) -> tuple[Member, ...]:
    if not (isinstance(value, list) and value and all(isinstance(it, str) for it in value)):
        raise ValueError('must be a list of scanners, as in ["baseline>=50", "cisco"]')
    return tuple(map(Member.parse, value))


_Members = Annotated[tuple[Member, ...], BeforeValidator(_members)]


class CombinationProfile(DerivedProfile):
    adapter_version = 1
    gives_score = False

    all: _Members = ()
    any: _Members = ()

    @model_validator(mode="before")
    @classmethod
    def _has_one_list_alone(cls, table: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(table.keys() - COMBINATION_KEYS):
            raise ValueError(f"a combination takes only all or any. Set {key} in a member's table")
        if len(table) > 1:
            raise ValueError("has both all and any. Give one its own table, and list that here")
        return table

    @property
    def rule(self) -> Combination:
        return Combination("all", self.all) if self.all else Combination("any", self.any)

    def member_names(self) -> Sequence[str]:
        return [member.name for member in self.rule.members]

    def settings(self, rootdir: Path) -> dict[str, Any]:
        return {self.rule.kind: ", ".join(map(str, self.rule.members))}

    def check_members(self, members: Sequence[Scanner]) -> None:
        for member, info in zip(self.rule.members, (it.info for it in members), strict=True):
            if member.threshold is not None and info.gives_score is False:
                raise SetupError(f'{info.name} gives no score. Write "{info.name}" for "{member}".')

    def derive(self, ask: Ask, members: Sequence[Scanner]) -> Scan:
        """It has the findings of the members whose verdict is as grave as its own, or graver."""
        scans: list[Scan] = []

        def result_of(name: str) -> Scored | Failed:
            scans.append(ask(name))
            return scans[-1].result

        result = self.rule.decide(result_of)
        asked = list(zip(self.rule.members, scans, strict=False))
        if isinstance(result, Failed):
            member, scan = asked[-1]
            if result.outcome is not Outcome.NOT_SCANNED:  # that message is the run's stop reason
                result = result.model_copy(update={"message": f"{member.name}: {result.message}"})
            return Scan(result=result, report=scan.report, log=scan.log, traceback=scan.traceback)
        findings = (
            finding
            for member, scan in asked
            if isinstance(vote := member.vote(scan.result), Scored)
            and gravity(vote.verdict) >= gravity(result.verdict)
            for finding in scan.findings
        )
        return Scan(result=result, findings=tuple(dict.fromkeys(findings)))


def derived_scanner(
    name: str, adapter: str, profile: Profile, members: Sequence[Scanner], rootdir: Path
) -> Scanner:
    """The scanner, with a record that claims only what is true of all its members."""
    infos = [member.info for member in members]
    own = profile.settings(rootdir)
    deciding = [adapter, profile.adapter_version, own]
    settings = dict(own)
    files: dict[str, str] = {}
    for it in infos:
        shown = it.settings | ({"version": it.version} if it.version else {})
        settings |= {f"{it.name}.{key}": value for key, value in shown.items()}
        files |= {f"{it.name}/{file}": checksum for file, checksum in it.files.items()}
    networks = [it.network for it in infos if it.network != "none"]
    surroundings = [it.surroundings for it in infos]
    info = ScannerInfo(
        name=name,
        adapter=adapter,
        adapter_version=profile.adapter_version,
        source_hash=digest_of([it.source_hash for it in infos]),
        files=shorter_list(files, MAX_ENTRIES),
        fingerprint=digest_of([deciding, [it.fingerprint for it in infos]]),
        settings=settings,
        # As for any scanner, this is its fingerprint if that covers all its inputs.
        surroundings=None if None in surroundings else digest_of([deciding, surroundings]),
        model=_listed(it.model for it in infos),
        uploads_to=_listed(it.uploads_to for it in infos),
        network="unknown" if "unknown" in networks else _listed(networks) or "none",
        deterministic=all(it.deterministic for it in infos),
        reusable=all(it.reusable for it in infos),
        no_reuse=next((it.no_reuse for it in infos if it.no_reuse), None),
        reuse_days=min((it.reuse_days for it in infos if it.reuse_days is not None), default=None),
        priced=any(it.priced for it in infos) and all(it.priced for it in infos if it.model_backed),
        gives_score=profile.has_score(),
        sandboxed=all(it.sandboxed for it in infos),
    )
    return Scanner(info, profile, rootdir, members[0].python, None, members=tuple(members))


def _listed(names: Iterable[str | None]) -> str | None:
    return ", ".join(dict.fromkeys(filter(None, names))) or None


def derive(scanner: Scanner, scan_by: Callable[[Scanner], tuple[Scan, bool]]) -> Scan:
    """A derived scanner's scan of one unit.

    ``scan_by`` gives a leaf's scan, and whether it is reused. No leaf is asked twice.
    """
    scans: dict[str, Scan] = {}
    asked: list[tuple[ScannerInfo, Scan, bool]] = []

    def scan_of(each: Scanner) -> Scan:
        name, members = each.info.name, {it.info.name: it for it in each.members}
        if name in scans:
            return scans[name]
        if isinstance(each.profile, DerivedProfile):
            scans[name] = each.profile.derive(lambda member: scan_of(members[member]), each.members)
        else:
            scans[name], reused = scan_by(each)
            asked.append((each.info, scans[name], reused))
        return scans[name]

    scan = scan_of(scanner)
    calls = tuple(call for _, each, reused in asked if not reused for call in each.calls)
    return scan.model_copy(update={"effort": _effort(scanner, asked), "calls": calls})


def _effort(scanner: Scanner, asked: Sequence[tuple[ScannerInfo, Scan, bool]]) -> Effort:
    """The sum over the leaves that were asked. A static one takes time, and no money."""
    tried = [(info, scan.effort, reused) for info, scan, reused in asked if scan.effort.attempts]
    if not tried:
        return Effort(attempts=0)
    # If all were reused, the whole scan counts as reused, and keeps what it first took.
    is_new = not all(reused for *_, reused in tried)
    billed = [
        _as_replayed(effort) if reused and is_new else effort
        for info, effort, reused in tried
        if _spends(info) or effort.prompt_tokens is not None
    ]
    sums: dict[str, Any] = {"seconds": sum_if_known(effort.seconds for _, effort, _ in tried)}
    if billed or any(_spends(leaf.info) for leaf in scanner.leaves):
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost"):
            sums[name] = sum_if_known(getattr(effort, name) for effort in billed)
    if counted := [effort for effort in billed if effort.live_calls is not None]:
        for name in _OF_CALLS:
            sums[name] = sum_if_known(getattr(effort, name) for effort in counted)
    # The same answers give the same result only if no member has other noise.
    if all(effort.answers or info.deterministic for info, effort, _ in tried):
        answers = (it for effort in billed for it in (effort.answers or "").split())
        sums["answers"] = " ".join(sorted(answers)) or None
    return Effort(attempts=max(effort.attempts for _, effort, _ in tried), **sums)


_OF_CALLS = (
    "live_calls",
    "replayed_calls",
    "missing_calls",
    "unmatched_calls",
    "saved",
    "missing_cost",
)
_FREE = dict.fromkeys(
    ("prompt_tokens", "completion_tokens", "cached_tokens", "cost", *_OF_CALLS), 0
)


def _spends(scanner: ScannerInfo) -> bool:
    return scanner.model_backed or scanner.priced


def _as_replayed(effort: Effort) -> Effort:
    """A reused scan's share in a new one. If its calls were not counted, it counts as one."""
    calls = 1 if effort.live_calls is None else effort.live_calls + (effort.replayed_calls or 0)
    saved = sum_if_known([effort.cost, effort.saved if effort.replayed_calls else 0])
    return effort.model_copy(update=_FREE | {"replayed_calls": calls, "saved": saved})
