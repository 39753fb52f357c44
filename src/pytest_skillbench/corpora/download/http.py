"""Downloads files from the Hugging Face hub or from any web server."""

import hashlib
import os
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

import requests

from pytest_skillbench.corpora.bounds import LFS_POINTER
from pytest_skillbench.corpora.download.destination import (
    MAX_BYTES,
    Destination,
    RefusedError,
    is_archive,
    unpack,
)
from pytest_skillbench.corpora.download.feedback import (
    PassingError,
    progress_bar,
    tell,
    with_retries,
)
from pytest_skillbench.corpora.download.source import RemoteFile, Source
from pytest_skillbench.model.errors import SetupError

_STALL_SECONDS = 60
_PASSING_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


def download_files(source: Source, destination: Destination, scratch: Path) -> None:
    download = scratch / "download"
    with _session(source) as session:
        for file in source.files:
            url = f"{_base_url(source)}/{quote(file.path)}"
            with_retries(partial(_download, session, url, file, download))
            _verify(file, download)
            if is_archive(file.path):
                unpack(download, file.path, destination)
            else:
                size = download.stat().st_size
                destination.reserve(files=1, size=size)
                with download.open("rb") as stream:
                    destination.add_file(file.path, stream, size)
    if escaping := destination.make_links():
        raise RefusedError(f"the link {escaping[0]!r} leads outside its folder")


def _base_url(source: Source) -> str:
    if source.url:
        return source.url
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or "https://huggingface.co"
    revision = quote(source.revision or "", safe="")
    return f"{endpoint}/datasets/{source.huggingface}/resolve/{revision}"


def _session(source: Source) -> requests.Session:
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    token = os.environ.get("HF_TOKEN", "").strip()
    if source.huggingface and token:
        if not (token.isascii() and token.isprintable()):
            raise SetupError("HF_TOKEN holds characters that no token has. Set it again")

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        # As auth, it wins over ~/.netrc, and requests drops it on a redirect to another host.
        session.auth = authorize
    return session


def _download(session: requests.Session, url: str, file: RemoteFile, target: Path) -> None:
    try:
        with session.get(url, stream=True, timeout=_STALL_SECONDS) as response:
            _check_status(response, url)
            _save(response, file, target)
    except requests.exceptions.SSLError as error:
        raise SetupError(
            f"no secure connection for {url} ({_root_cause(error)}). If a proxy signs its own"
            " certificates, name its authority's file in REQUESTS_CA_BUNDLE"
        ) from None
    except _PASSING_ERRORS as error:
        raise PassingError(f"{url}: {_root_cause(error)}") from None
    except (requests.RequestException, ValueError) as error:
        raise SetupError(
            f"{url}: {error}. Check the address, HF_ENDPOINT and the proxy settings"
        ) from None


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error)


def _check_status(response: requests.Response, url: str) -> None:
    status = response.status_code
    if status == HTTPStatus.OK:
        return
    answer = f"{url} answered {status}"
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
        raise PassingError(answer, retry_after=_number(response, "Retry-After") or 0)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise SetupError(
            f"{answer}. For a private or gated dataset on the hub, set HF_TOKEN to a token that"
            " may read it"
        )
    raise SetupError(f"{answer}. Check the source's address, revision and paths")


def _number(response: requests.Response, header: str) -> int | None:
    value = response.headers.get(header, "")
    return int(value) if value.isdecimal() else None


def _save(response: requests.Response, file: RemoteFile, target: Path) -> None:
    limit = min(file.size or MAX_BYTES, MAX_BYTES)
    too_large = RefusedError(f"{file.path} is larger than {limit:,} bytes")
    total = _number(response, "Content-Length") or file.size
    if total and total > limit:
        raise too_large
    with target.open("wb") as output, progress_bar(file.path) as show:
        for chunk in response.iter_content(1 << 16):
            output.write(chunk)
            if output.tell() > limit:
                raise too_large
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
