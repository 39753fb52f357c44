"""Scanners by name: the installed adapters, the shipped profiles and the user's scanners.toml."""

import difflib
import sys
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from pytest_skillbench.model.base import parse_settings
from pytest_skillbench.model.combination import COMBINATION
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.files import read_toml
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.scanners.derived import (
    COMBINATION_KEYS,
    CombinationProfile,
    DerivedProfile,
    derived_scanner,
)
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME, describe, digest_of
from pytest_skillbench.scanners.ignoring import IGNORE_RULES, IgnoringProfile
from pytest_skillbench.scanners.locate import ScannerMissingError, find_program
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.profile import Profile, Redirection
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.undeclared import with_undeclared_inputs

__all__ = [
    "Scanner",
    "ScannerMissingError",
    "ScannerStatus",
    "list_scanners",
    "load_parser",
    "load_scanner",
]

ENTRY_POINT_GROUP = "pytest_skillbench.adapters"
# A table with one of these keys uses the adapter of that name, which is no scanner by itself.
_GENERIC = ("command", "callable")
_DEFINING = (*_GENERIC, *COMBINATION_KEYS)
# After a name, this means that scanner without its ignore_rules.
_ALL_RULES = " (all rules)"
_SHIPPED = Path(__file__).with_name("shipped.toml")

Table = dict[str, Any]


@dataclass(frozen=True)
class ScannerStatus:
    name: str
    version: str | None = None
    problem: str | None = None

    @property
    def ready(self) -> bool:
        return self.problem is None


def load_scanner(name: str, rootdir: Path, redirection: Redirection | None = None) -> Scanner:
    """Finds and fingerprints the scanner, without importing or starting it."""
    catalogue = _Catalogue(rootdir, redirection)
    if redirection:  # no other scanner of that commit is of use, so none is tried
        return catalogue.load(name)
    try:
        return catalogue.load(name)
    except ScannerMissingError as error:
        ready = [each for each in catalogue.names if each != name and catalogue.is_ready(each)]
        raise ScannerMissingError(f"{error}\nReady here: {', '.join(ready)}.") from None


def load_parser(name: str, rootdir: Path) -> Scanner:
    """A scanner for ``parse_report`` alone, which needs no installation, model or key."""
    adapter, profile = _Catalogue(rootdir).profile(name)
    if isinstance(profile, DerivedProfile):
        members = ", ".join(profile.member_names())
        raise SetupError(f"{name} writes no reports of its own. Name a member of it: {members}.")
    info = ScannerInfo(
        name=name,
        adapter=adapter,
        fingerprint=digest_of([adapter, profile.adapter_version, profile.settings(rootdir)]),
        gives_score=profile.has_score(),
    )
    return Scanner(info, profile, rootdir, sys.executable, None)


def list_scanners(rootdir: Path) -> list[ScannerStatus]:
    catalogue = _Catalogue(rootdir)
    return [catalogue.status(name) for name in catalogue.names]


class _Catalogue:
    """All the scanners that can be named in one rootdir."""

    def __init__(self, rootdir: Path, redirection: Redirection | None = None) -> None:
        self._rootdir, self._redirection = rootdir.absolute(), redirection or Redirection()
        self._file = self._rootdir / CONFIG_NAME
        self._adapters: dict[str, EntryPoint] = {
            each.name: each for each in entry_points(group=ENTRY_POINT_GROUP)
        }
        self._tables = _read_tables(self._file)
        self._shipped = _read_tables(_SHIPPED)
        self._installs = {it["command"][0]: it.pop("install") for it in self._shipped.values()}
        self.names = sorted({*self._adapters, *self._shipped} - {*_GENERIC} | {*self._tables})

    def status(self, name: str) -> ScannerStatus:
        version = None
        try:
            adapter, profile = self.profile(name)
            is_derived = isinstance(profile, DerivedProfile)
            scanner = self.load(name) if is_derived else self._found(name, adapter, profile)
            version = scanner.info.version
            scanner.require_key()
        except SetupError as error:
            return ScannerStatus(name, version, str(error))
        return ScannerStatus(name, version)

    def is_ready(self, name: str) -> bool:
        """True if it could run here. A missing model is seen before the slower search."""
        try:
            self.profile(name)[1].endpoint()
        except SetupError:
            return False
        return self.status(name).ready

    def load(self, name: str, within: tuple[str, ...] = ()) -> Scanner:
        """``within`` names the scanners of which it is a member, the outermost first."""
        adapter, profile = self.profile(name)
        if isinstance(profile, DerivedProfile):
            members = self._members(profile, (*within, name))
            return derived_scanner(name, adapter, profile, members, self._rootdir)
        try:
            scanner = self._found(name, adapter, profile)
        except SetupError as error:
            raise type(error)(f"Scanner {name!r}: {error}") from None
        return with_undeclared_inputs(scanner)

    def _members(self, profile: DerivedProfile, within: tuple[str, ...]) -> list[Scanner]:
        where = self._where(within[-1])
        for name in profile.member_names():
            if name.removesuffix(_ALL_RULES) not in self.names:
                hint = suggestion(name, set(self.names).difference(within))
                raise SetupError(f"{where}: unknown member {name!r}. {hint}")
            if name in within:
                circle = " -> ".join((*within, name))
                raise SetupError(f"{where}: its members go in a circle: {circle}.")
        members = [self.load(name, within) for name in profile.member_names()]
        try:
            profile.check_members(members)
        except SetupError as error:
            raise SetupError(f"{where}: {error}") from None
        return members

    def _found(self, name: str, adapter: str, profile: Profile) -> Scanner:
        rootdir, program = self._rootdir, getattr(profile, "command", [""])[0]
        if program in self._installs and not find_program(program, rootdir, profile.environment()):
            raise ScannerMissingError(f"it is not installed. {self._installs[program]}")
        build, endpoint = profile.locate(rootdir), profile.endpoint()
        info, sources = describe(name, adapter, profile, build, endpoint, rootdir)
        return Scanner(info, profile, rootdir, build.python, endpoint, sources)

    def profile(self, name: str) -> tuple[str, Profile]:
        name, keeps_all_rules = name.removesuffix(_ALL_RULES), name.endswith(_ALL_RULES)
        if name not in self.names:
            raise SetupError(f"Unknown scanner {name!r}. {suggestion(name, self.names)}")
        adapter, table = self._resolve(name, ())
        if not table.keys().isdisjoint(COMBINATION_KEYS):
            return COMBINATION, parse_settings(CombinationProfile, table, self._where(name))
        if (rules := table.pop(IGNORE_RULES, [])) != [] and not keeps_all_rules:
            return IGNORE_RULES, self._ignoring(name, rules)
        kind = self._adapter(adapter)
        if f"{adapter}-llm" in self._adapters:
            for key in table.keys() & ModelProfile.model_fields.keys() - kind.model_fields.keys():
                raise SetupError(
                    f'{self._where(name)}: {key} needs extends = "{adapter}-llm", which sends '
                    f"skills to a model. {adapter} is static."
                )
        return adapter, parse_settings(kind, table, self._where(name)).redirected(self._redirection)

    def _ignoring(self, name: str, rules: object) -> Profile:
        """Its parent goes by the name of the scanner that it extends, if that is the same."""
        base, parent = self._tables[name].get("extends"), self.profile(name + _ALL_RULES)
        is_base = base not in (None, name) and self.profile(str(base)) == parent
        table = {
            IGNORE_RULES: rules,
            "parent": base if is_base else name + _ALL_RULES,
            "parent_has_score": parent[1].has_score(),
        }
        return parse_settings(IgnoringProfile, table, self._where(name))

    def _where(self, name: str) -> str:
        return f"{CONFIG_NAME}, [scanners.{name}]"

    def _resolve(self, name: str, heirs: tuple[str, ...]) -> tuple[str, Table]:
        """The adapter, and the keys of the table with all that it extends."""
        table = dict(self._tables.get(name, {}))
        base = table.pop("extends", None)
        # A table that names its own program is the user's own scanner, whatever its name.
        builds_on_shipped = base == name or (base is None and not table.keys() & _DEFINING)
        if builds_on_shipped and name in self._shipped and name not in self._adapters:
            return "command", _extended(self._shipped[name], table)
        if base is not None and not (base == name and name in self._adapters):
            if not isinstance(base, str) or base not in self.names:
                hint = suggestion(str(base), set(self.names) - {name})
                raise SetupError(f"{self._where(name)}: extends unknown scanner {base!r}. {hint}")
            if base in (*heirs, name):
                circle = " -> ".join((*heirs, name, base))
                raise SetupError(f"{self._where(name)}: extends goes in a circle: {circle}.")
            adapter, inherited = self._resolve(base, (*heirs, name))
            return adapter, _extended(inherited, table)
        for key in _DEFINING:
            if key in table:
                return key, table
        if name in self._adapters:
            return name, table
        keys = (*_DEFINING, "extends")
        near = [key for key in table if difflib.get_close_matches(key.casefold(), keys)]
        hint = f" Unknown key {near[0]!r}. {suggestion(near[0], keys)}" if near else ""
        raise SetupError(
            f"{self._where(name)}: needs command, callable, extends, all or any.{hint}"
        )

    def _adapter(self, name: str) -> type[Profile]:
        entry = self._adapters[name]
        try:
            kind = entry.load()
        except Exception as error:
            raise SetupError(
                f"Adapter {name!r} ({entry.value}) cannot be loaded: {error!r}. "
                "Reinstall its package."
            ) from None
        if not (isinstance(kind, type) and issubclass(kind, Profile)):
            raise SetupError(
                f"Adapter {name!r} ({entry.value}) must be a subclass of pytest_skillbench.Adapter."
            )
        return kind


def _extended(inherited: Table, table: Table) -> Table:
    """A table on top of the one it extends. ``env`` adds up; a source of verdicts replaces."""
    merged = inherited | table
    if isinstance(inherited.get("env"), dict) and isinstance(table.get("env"), dict):
        merged["env"] = inherited["env"] | table["env"]
    if table.get("thresholds"):
        merged = {k: v for k, v in merged.items() if k in table or k not in ("verdict", "verdicts")}
    elif (table.get("verdict") or table.get("verdicts")) and "thresholds" not in table:
        merged.pop("thresholds", None)
    return merged


def _read_tables(file: Path) -> dict[str, Table]:
    document = read_toml(file) if file.exists() else {}
    for key in document.keys() - {"scanners"}:
        raise SetupError(f"{CONFIG_NAME}: unknown key {key!r}. Write each as [scanners.NAME].")
    tables = document.get("scanners", {})
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise SetupError(f"{CONFIG_NAME}: each scanner needs its own table, [scanners.NAME].")
    return tables
