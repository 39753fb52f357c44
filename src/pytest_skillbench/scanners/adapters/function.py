"""A Python function in any interpreter, and the base of the adapters that packages add."""

import re
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from pytest_skillbench.scanners.adapters.mapping import MappedProfile
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, find_package
from pytest_skillbench.scanners.profile import Operational, Word


def _function_name(name: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise ValueError('must be written "module:function"')
    return name


class Adapter(MappedProfile):
    """Subclass this, and name the class in the entry-point group ``pytest_skillbench.adapters``.

    Give ``callable`` a default. Each field that you add is a key of the scanner's table, reaches
    the function as a keyword argument, and is part of the fingerprint. So is every file of the
    function's top-level package.
    """

    driver: ClassVar = "function"
    adapter_version: ClassVar = 2

    callable: Annotated[str, AfterValidator(_function_name)]
    python: Annotated[Word | None, Operational] = None
    preload: Annotated[bool, Operational] = False

    def locate(self, rootdir: Path) -> Build:
        build = find_package(self._package(rootdir), self.python, rootdir, self.environment())
        return self.with_version(build, rootdir)

    def options(self, rootdir: Path) -> Message:
        return {
            "callable": self.callable,
            "keywords": self._keywords(),
            "search_first": self._package(rootdir).search_first,
        }

    def arguments(self) -> list[str]:
        return [f"{key}={value}" for key, value in self._keywords().items()]

    def _keywords(self) -> Message:
        added = type(self).model_fields.keys() - Adapter.model_fields.keys()
        return self.model_dump(mode="json", include=added)

    def shares_parent(self) -> bool:
        return self.preload

    def declares_inputs(self) -> bool:
        return True

    def _package(self, rootdir: Path) -> Package:
        name = re.split("[.:]", self.callable)[0]
        return Package(name, name, "Install it, or set python to an interpreter that has it.")


class Function(Adapter):
    """The ``callable`` key. Its module may be in the rootdir, and may read any file."""

    def declares_inputs(self) -> bool:
        return bool(self.watch)

    def _package(self, rootdir: Path) -> Package:
        name = super()._package(rootdir).name
        remedy = f"Put it in {rootdir}, install it, or set python to an interpreter that has it."
        return Package(name, "", remedy, search_first=(str(rootdir),))
