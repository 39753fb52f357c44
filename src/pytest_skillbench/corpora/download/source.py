"""The ``source`` table of a dataset: what to download, and from where."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, PositiveInt, model_validator

from pytest_skillbench.model.base import Settings


def without_login(text: str) -> str:
    """Drops the user name and password from every address in the text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _relative_path(path: str) -> str:
    parts = path.strip().replace("\\", "/").removeprefix("./").removesuffix("/").split("/")
    if {"", ".", ".."}.intersection(parts) or not path.isprintable():
        raise ValueError("must be a path inside the source, such as 'data/skills'")
    return "/".join(parts)


def _checksum(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("must be 64 hexadecimal digits, as sha256sum prints them")
    return digits


def _revision(text: str) -> str:
    if not re.fullmatch(r"\w[\w./+-]*", text.strip()):
        raise ValueError("must be a commit id, a tag or a branch")
    return text.strip()


def _web_address(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with https:// or http:// and a host")
    return url.strip().rstrip("/")


def _hub_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name.strip()):
        raise ValueError("must be a dataset's name on the hub, such as 'owner/name'")
    return name.strip()


RelativePath = Annotated[str, AfterValidator(_relative_path)]


class RemoteFile(Settings):
    """One file to download. A zip or a tar archive is unpacked in its place."""

    path: RelativePath
    sha256: Annotated[str, AfterValidator(_checksum)] | None = None
    size: PositiveInt | None = None
    """Its size in bytes."""


class Source(Settings):
    """Where a dataset is downloaded from: one of ``git``, ``huggingface`` and ``url``."""

    git: str | None = None
    huggingface: Annotated[str, AfterValidator(_hub_name)] | None = None
    url: Annotated[str, AfterValidator(_web_address)] | None = None
    """The address that each file's path is appended to."""
    revision: Annotated[str, AfterValidator(_revision)] | None = None
    folders: tuple[RelativePath, ...] = ()
    """The parts of a git repository to take; all of it by default."""
    files: tuple[RemoteFile, ...] = ()
    note: str | None = None
    """A remark to show before a download, such as that a size is only estimated."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [bool(self.git), bool(self.huggingface), bool(self.url)].count(True) != 1:
            raise ValueError("needs exactly one of 'git', 'huggingface' and 'url'")
        if not self.revision and not self.url:
            raise ValueError("needs a 'revision'")
        if self.git and self.files:
            raise ValueError("'git' takes 'folders', not 'files'")
        if not self.git and (self.folders or not self.files):
            raise ValueError("'huggingface' and 'url' need 'files', and take no 'folders'")
        return self

    @property
    def address(self) -> str:
        """Where a reader finds the dataset. It holds no user name or password."""
        if self.huggingface:
            return f"https://huggingface.co/datasets/{self.huggingface}"
        return without_login(self.git or self.url or "")

    @property
    def pinned(self) -> bool:
        """Whether a commit id or checksums fix every byte that it brings."""
        if not self.url and re.fullmatch(r"[0-9a-fA-F]{40}", self.revision or ""):
            return True
        return bool(self.files) and all(file.sha256 for file in self.files)
