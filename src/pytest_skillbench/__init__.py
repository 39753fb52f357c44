"""Measure security scanners for AI-agent skills.

These names are the whole public API. They load on first use, since every pytest run imports this.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_skillbench.corpora.format import CorpusFormat, CorpusRequest, Listing
    from pytest_skillbench.model.errors import SetupError
    from pytest_skillbench.model.scan import Finding
    from pytest_skillbench.model.unit import (
        Archive,
        Folder,
        Inline,
        Label,
        LoneFile,
        Unit,
        Unusable,
    )
    from pytest_skillbench.model.variant import Variant
    from pytest_skillbench.plugin.fixtures import Skill, SkillScan
    from pytest_skillbench.scanners.adapters.function import Adapter

__all__ = [
    "Adapter",
    "Archive",
    "CorpusFormat",
    "CorpusRequest",
    "Finding",
    "Folder",
    "Inline",
    "Label",
    "Listing",
    "LoneFile",
    "SetupError",
    "Skill",
    "SkillScan",
    "Unit",
    "Unusable",
    "Variant",
]

_MODULES = {
    "corpora.format": ("CorpusFormat", "CorpusRequest", "Listing"),
    "model.errors": ("SetupError",),
    "model.scan": ("Finding",),
    "model.unit": ("Archive", "Folder", "Inline", "Label", "LoneFile", "Unit", "Unusable"),
    "model.variant": ("Variant",),
    "plugin.fixtures": ("Skill", "SkillScan"),
    "scanners.adapters.function": ("Adapter",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
