"""Downloads one file from the Hugging Face hub, with the hub's own client.

The client finds the user's login, waits out a rate limit, and resumes after a lost connection.
"""

import os
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_token, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from pytest_skillbench.corpora.download.destination import RefusedError, check_download_size
from pytest_skillbench.corpora.download.feedback import PassingError, root_cause
from pytest_skillbench.corpora.download.source import RemoteFile, Source
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets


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
    """The client has no limit on size, but tells its progress bar of every byte."""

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
        return PassingError(answer)
    if status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
        return SetupError(f"{answer}. Try again later")
    return SetupError(f"{answer}. Check the source's address, revision and paths")
