"""The gateway's way out: private authorities and SOCKS proxies, all on loopback."""

import asyncio
import ssl
import subprocess

import pytest

from pytest_skillbench.gateway.dialects import CHAT
from pytest_skillbench.gateway.protocol import Target
from pytest_skillbench.gateway.upstream import NoReplyError, Upstream
from pytest_skillbench.model.errors import SetupError
from support.model_server import KEY, ModelServer
from support.scanners import ended

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "SSL_VERIFY")


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in (*VARIABLES, "NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def private(tmp_path):
    """A model whose authority states no key usage, as many a company's does not."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    authority = "-subj /CN=company -keyout ca.key -out ca.pem"
    signed = "-subj /CN=model -keyout key -out pem -CA ca.pem -CAkey ca.key"
    for rest in (authority, f"{signed} -addext subjectAltName=IP:127.0.0.1"):
        subprocess.run(f"{make} {rest}".split(), check=True, capture_output=True, cwd=tmp_path)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ModelServer()
    context.load_cert_chain(tmp_path / "pem", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url, server.authority = server.url.replace("http", "https"), str(tmp_path / "ca.pem")
    with server:
        yield server


async def status_of(url):
    upstream = Upstream(Target(base_url=url, model="m"))
    try:
        return (await upstream.send(upstream.ping(CHAT), KEY)).status
    finally:
        await upstream.close()


@pytest.mark.parametrize("name", VARIABLES)
def test_a_private_authority_is_trusted_once_a_variable_names_it(private, monkeypatch, name):
    monkeypatch.setenv("SSL_VERIFY", "False")
    with pytest.raises(NoReplyError, match=r"certificate.* SSL_CERT_FILE"):
        asyncio.run(status_of(private.url))
    monkeypatch.setenv(name, private.authority)
    assert asyncio.run(status_of(private.url)) == 200


def test_the_profile_may_name_the_authority(rig, private, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    env = {"SSL_VERIFY": private.authority}
    assert ended(rig.scan(rig.asker(private, base_url_variable="MOCK_URL", env=env))) == "benign"


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_calls_go_through_a_socks_proxy(private, monkeypatch, scheme):
    served = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def socks(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\5\0")
        served.append(int.from_bytes((await reader.readexactly(10))[-2:]))
        from_model, to_model = await asyncio.open_connection("127.0.0.1", private.server_port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(pipe(reader, to_model), pipe(from_model, writer))

    async def ask():
        proxy = await asyncio.start_server(socks, "127.0.0.1")
        port = proxy.sockets[0].getsockname()[1]
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{port}")
        with pytest.raises(NoReplyError, match="certificate"):
            await status_of(private.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", private.authority)
        assert await status_of(private.url) == 200
        proxy.close()
        with pytest.raises(NoReplyError, match="connect to proxy"):
            await status_of(private.url)

    asyncio.run(ask())
    assert served == [private.server_port] * 2


def test_a_mistyped_proxy_is_explained_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:port")
    with pytest.raises(SetupError, match=r"like socks5://host:1080\.$"):
        asyncio.run(status_of("http://127.0.0.1:1"))
