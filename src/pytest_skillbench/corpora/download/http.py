"""Downloads one file, from an address or from the Hugging Face hub."""

import hashlib
import netrc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from huggingface_hub import constants, get_token, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from pytest_skillbench.corpora.bounds import LFS_POINTER
from pytest_skillbench.corpora.download.destination import (
    Destination,
    RefusedError,
    check_download_size,
    is_archive,
    unpack,
)
from pytest_skillbench.corpora.download.feedback import (
    TransientError,
    progress_bar,
    root_cause,
    tell,
    with_retries,
)
from pytest_skillbench.corpora.download.source import RemoteFile, Source
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets

_STALL_SECONDS = 60
_TRANSIENT_ERRORS = (
    *(httpx2.NetworkError, httpx2.TimeoutException),
    *(httpx2.ProxyError, httpx2.RemoteProtocolError),
)


@contextmanager
def _trusted_certificates() -> Iterator[None]:
    """Hands ``REQUESTS_CA_BUNDLE`` to httpx2, which reads only other variables."""
    bundle = os.environ.get("REQUESTS_CA_BUNDLE", "")
    name = "SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE"
    if not bundle or name in os.environ:
        yield
        return
    os.environ[name] = bundle
    try:
        yield
    finally:
        del os.environ[name]


@_trusted_certificates()
def download_files(source: Source, destination: Destination, scratch: Path) -> None:
    """Downloads, verifies and unpacks each of the source's files."""
    download_one = download_from_hub if source.huggingface else _download_from_server
    for file in source.files:
        download = with_retries(partial(download_one, source, file, scratch))
        _verify(file, download)
        if is_archive(file.path):
            unpack(download, file.path, destination)
        else:
            size = download.stat().st_size
            destination.reserve(files=1, size=size)
            with download.open("rb") as stream:
                destination.add_file(file.path, stream, size)
        download.unlink()
    if escaping := destination.make_links():
        raise RefusedError(f"the link {escaping[0]!r} leads outside its folder")


def _download_from_server(source: Source, file: RemoteFile, scratch: Path) -> Path:
    url, target = f"{source.url}/{quote(file.path)}", scratch / "download"
    try:
        with httpx2.stream(
            "GET",
            url,
            headers={"Accept-Encoding": "identity"},
            auth=_saved_login(url),
            timeout=_STALL_SECONDS,
            follow_redirects=True,
        ) as response:
            _check_status(response, url)
            _save(response, file, target)
    except _TRANSIENT_ERRORS as error:
        cause = root_cause(error)
        if "certificate" in cause.lower():
            raise SetupError(
                f"no secure connection for {url} ({cause}). If a proxy signs its own"
                " certificates, name its authority's file in SSL_CERT_FILE"
            ) from None
        raise TransientError(f"{url}: {cause}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, ImportError) as error:
        raise SetupError(f"{url}: {error}. Check the address and the proxy settings") from None
    return target


def _saved_login(url: str) -> httpx2.Auth | None:
    """The login from ~/.netrc, unless the address has one of its own."""
    with suppress(OSError, netrc.NetrcParseError):
        if not httpx2.URL(url).userinfo:
            return httpx2.NetRCAuth(os.environ.get("NETRC", os.path.expanduser("~/.netrc")))
    return None


def _check_status(response: httpx2.Response, url: str) -> None:
    status = response.status_code
    if status == HTTPStatus.OK:
        return
    answer = f"{url} answered {status}"
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
        raise TransientError(answer, retry_after=_number(response, "Retry-After") or 0)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise SetupError(f"{answer}. Check the address, and your login in it or in ~/.netrc")
    raise SetupError(f"{answer}. Check the source's address, revision and paths")


def _number(response: httpx2.Response, header: str) -> int | None:
    value = response.headers.get(header, "")
    return int(value) if value.isdecimal() else None


def _save(response: httpx2.Response, file: RemoteFile, target: Path) -> None:
    total = _number(response, "Content-Length") or file.size
    check_download_size(file, total or 0)
    with target.open("wb") as output, progress_bar(file.path) as show:
        for chunk in response.iter_bytes(1 << 16):
            output.write(chunk)
            check_download_size(file, output.tell())
            show(output.tell(), total)


def _verify(file: RemoteFile, download: Path) -> None:
    with download.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise SetupError(
                f"{file.path} is a Git LFS pointer, not the file itself. Use an address that"
                " serves LFS content; on the hub, that is /resolve/ and not /raw/"
            )
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    size = download.stat().st_size
    if file.sha256 is None:
        tell(f"{file.path} has no checksum to verify. Its SHA-256 is {digest}.")
    elif digest != file.sha256:
        raise RefusedError(f"{file.path} has SHA-256 {digest}, not the expected {file.sha256}")
    if file.size not in (None, size):
        raise RefusedError(f"{file.path} has {size:,} bytes, not the expected {file.size:,}")


def download_from_hub(source: Source, file: RemoteFile, scratch: Path) -> Path:
    constants.HF_HUB_DISABLE_TELEMETRY = True  # the user chose a download, and nothing more
    token = get_token() or ""
    if not (token.isascii() and token.isprintable()):
        raise SetupError("HF_TOKEN holds characters that no token has. Set it again")
    try:
        path = hf_hub_download(
            source.huggingface or "",
            file.path,
            repo_type="dataset",
            revision=source.revision,
            endpoint=os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or None,
            # Malware stays out of the cache that the client shares with other programs.
            cache_dir=scratch / "hub-cache",
            local_dir=scratch / "hub",
            tqdm_class=_limiting_bar(file),
        )
    except RefusedError:
        raise
    except Exception as error:  # its releases differ in the HTTP library whose errors they raise
        if isinstance(error, OSError) and error.errno:  # the disk's
            raise
        raise _explained(error, f"{source.huggingface}/{file.path}") from None
    return Path(path)


def _limiting_bar(file: RemoteFile) -> type[tqdm]:
    """A progress bar that enforces the size limit, which the hub's client lacks."""

    class LimitingBar(tqdm):
        received = 0.0

        def __init__(self, *arguments: Any, **options: Any) -> None:
            self.disable = True  # tqdm asks, even of a bar that was never made
            check_download_size(file, options.get("total") or 0)
            # Xet storage writes the declared size and no more, and its bars count overhead too.
            self.is_bounded = "xet" in (options.get("name") or "")
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> Any:
            self.received += n or 0
            if not self.is_bounded:
                check_download_size(file, self.received)
            return super().update(n)

    return LimitingBar


def _explained(error: Exception, name: str) -> Exception:
    refusal = next((it for it in (error, error.__cause__) if isinstance(it, HfHubHTTPError)), None)
    if refusal is None:
        return SetupError(
            f"{name}: {Secrets().mask(root_cause(error)).rstrip('.')}. Check the network,"
            " HF_ENDPOINT, HF_HUB_OFFLINE, and any proxy (HTTPS_PROXY, SSL_CERT_FILE)"
        )
    status = refusal.response.status_code
    answer = f"the hub answered {status} for {name}"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return SetupError(
            f"{answer}. Check the dataset's name. If it is private or gated, run `hf auth login`"
            " or set HF_TOKEN to a token that may read it"
        )
    if status >= 500 and refusal.response.request.method == "GET":  # the client retries the rest
        return TransientError(answer)
    if status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
        return SetupError(f"{answer}. Try again later")
    return SetupError(f"{answer}. Check the source's address, revision and paths")
