"""The gateway's only way out: HTTP to the profile's one host."""

import json
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.request import getproxies, proxy_bypass

import aiohttp
import aiohttp_socks
import certifi
import truststore
from yarl import URL

from pytest_skillbench.gateway.dialects import MESSAGES, RESPONSES, STREAM_TYPE, Dialect
from pytest_skillbench.gateway.protocol import SHORTEST_TOKEN, Target
from pytest_skillbench.model.errors import SetupError

MAX_BODY_BYTES = 64 << 20
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "SSL_VERIFY",
)
_SOCKS_ERRORS = (
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
    EOFError,
)
_FEWEST_RESPONSE_TOKENS = 16
# Scanners give up much sooner. This only ends a call that nobody waits for any more.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=900)
_OF_ONE_HOP = re.compile(
    "host|connection|keep-alive|te|trailer|upgrade|expect|proxy-.*|content-length|.*-encoding"
)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers to pass on, in lower case, without those that describe one connection."""
    return {k.lower(): v for k, v in headers.items() if not _OF_ONE_HOP.fullmatch(k.lower())}


@dataclass(frozen=True)
class Outgoing:
    """A request on its way to the model."""

    method: str
    path: str
    """With its query, as it was sent."""
    headers: dict[str, str]
    """Without the stand-in key."""
    body: bytes
    key_headers: tuple[str, ...] = ()
    """Those in which the scanner put the stand-in."""


@dataclass(frozen=True)
class Incoming:
    """An HTTP answer on its way to the scanner."""

    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def streamed(self) -> bool:
        return self.headers.get("content-type", "").startswith(STREAM_TYPE)

    def without(self, key: str) -> "Incoming":
        """A copy without the key, which some providers quote when they refuse it."""
        headers = {name: value for name, value in self.headers.items() if key not in value}
        return replace(self, body=self.body.replace(key.encode(), b"***"), headers=headers)


class NoReplyError(Exception):
    def __init__(self, words: str, *, begun: bool) -> None:
        super().__init__(words)
        self.begun = begun
        """The model had begun to answer, so it may bill for the call."""


class Upstream:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._base = URL(target.base_url)
        self.host = self._base.raw_authority
        connector, proxy = _connector_and_proxy(self._base)
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), proxy=proxy, timeout=_TIMEOUT
        )

    async def send(
        self, request: Outgoing, key: str, on_data: Callable[[], Awaitable[None]] | None = None
    ) -> Incoming:
        """Reads the whole reply, and follows no redirect. Raises NoReplyError."""
        headers = dict(request.headers)
        usual = [] if headers.keys() & KEY_HEADERS else [self.target.key_header.lower()]
        for name in request.key_headers or usual:
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        path, _, query = request.path.partition("?")
        url = URL.build(
            scheme=self._base.scheme,
            authority=self.host,
            path=path,
            query_string=query,
            encoded=True,
        )
        begun, body = False, bytearray()
        try:
            async with self._session.request(
                request.method,
                url,
                headers=headers,
                data=request.body or None,
                allow_redirects=False,
            ) as response:
                begun = response.ok
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise ValueError(f"its reply is over {MAX_BODY_BYTES >> 20} MB")
                    if on_data and response.ok and response.content_type == STREAM_TYPE:
                        await on_data()
        except aiohttp.ClientResponseError as error:  # its text would show a proxy's password
            raise NoReplyError(f"No reply from {self.host}: {error.message}", begun=begun) from None
        except (aiohttp.ClientError, OSError, ValueError, *_SOCKS_ERRORS) as error:
            said = str(error).replace(key, "***") or type(error).__name__
            if isinstance(error, ssl.SSLCertVerificationError | aiohttp.ClientSSLError):
                said += ". To trust a private authority, name its file in SSL_CERT_FILE"
            raise NoReplyError(f"No reply from {self.host}: {said}", begun=begun) from None
        incoming = Incoming(response.status, bytes(body), end_to_end(response.headers))
        # A local server's key may be an ordinary word, which a model is free to say.
        return incoming if response.ok and len(key) < SHORTEST_TOKEN else incoming.without(key)

    def ping(self, dialect: Dialect) -> Outgoing:
        """A tiny request that tests the key. A list of models would not: many are open."""
        headers = {"content-type": "application/json"}
        question = [{"role": "user", "content": "ping"}]
        body = {"messages": question, "max_tokens": 1}
        if dialect is RESPONSES:
            body = {"input": question, "max_output_tokens": _FEWEST_RESPONSE_TOKENS}
        elif dialect is MESSAGES:
            headers["anthropic-version"] = "2023-06-01"
        path = self._base.raw_path.rstrip("/") + dialect.route
        return Outgoing(
            "POST", path, headers, json.dumps({"model": self.target.model} | body).encode()
        )

    async def close(self) -> None:
        await self._session.close()


def _connector_and_proxy(base: URL) -> tuple[aiohttp.TCPConnector, str | None]:
    """The connector, and any HTTP proxy. Raises SetupError."""
    # Not aiohttp's trust_env, with which ~/.netrc would replace the key.
    proxies = {} if proxy_bypass(base.raw_authority) else getproxies()
    proxy = proxies.get(base.scheme) or proxies.get("all")
    trust = base.scheme == "http" or _trust()
    if proxy is None or not (socks := re.match("socks(4?)5?[ah]?://", proxy, re.IGNORECASE)):
        proxy = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
        return aiohttp.TCPConnector(limit=0, ssl=trust), proxy
    try:
        url = URL(proxy).with_scheme(f"socks{socks[1] or 5}")
        url = url.with_port(url.port or 1080)
        return aiohttp_socks.ProxyConnector.from_url(str(url), rdns=True, limit=0, ssl=trust), None
    except ValueError:  # its text would show the password
        raise SetupError("The SOCKS proxy's address must be like socks5://host:1080.") from None


def _trust() -> ssl.SSLContext:
    """The system's authorities, and all that a scanner's own client might trust.

    Unlike Python's default from 3.13 on, it accepts a company's authority with a lax certificate.
    """
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    for name in _CA_VARIABLES:
        # SSL_VERIFY may be a switch. We hold the key, and so verify whatever it says.
        if (path := os.environ.get(name)) and path.lower() not in ("true", "false", "1", "0"):
            try:
                context.load_verify_locations(*(None, path) if os.path.isdir(path) else (path,))
            except OSError as error:
                raise SetupError(
                    f"{name} names {path}, from which no certificate can be read "
                    f"({error.strerror}). Correct it, or unset it."
                ) from None
    return context
