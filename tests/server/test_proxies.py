"""Proxies that the environment names."""

import base64
import select
import socket
import sys
import time
import traceback
from contextlib import closing

import httpx2
import pytest

import faceveil as fv
from faceveil.api import link
from faceveil.api.address import proxy_for
from tests.server.tools import read_call_id, read_head, reply_bytes, scripted, trusted_certificate
from tests.vault.postgres import free_port

SOCKS = "socks5://me:s3cr3t@127.0.0.1:1"


@pytest.fixture(autouse=True)
def tls(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_PAUSES", (0, 0))
    return trusted_certificate(tmp_path, monkeypatch)


@pytest.fixture
def url(tls):
    with scripted(lambda line: line.sendall(reply_bytes(200, b"{}", read_call_id(line))), tls) as url:
        yield url


def call(url):
    with closing(link.Link(url, "token")) as server:
        return server.call("vault", None, dict)


def tunnel(caller, url, drip_after=None):
    """The server's bytes start to drip once the caller has sent `drip_after` times."""
    turns = 0
    with socket.create_connection(("127.0.0.1", httpx2.URL(url).port)) as server:
        while chunk := (source := select.select([caller, server], [], [])[0][0]).recv(65536):
            if source is caller:
                turns += 1
                server.sendall(chunk)
            elif drip_after is None or turns < drip_after:
                caller.sendall(chunk)
            else:
                for byte in chunk:
                    caller.sendall(bytes([byte]))
                    time.sleep(0.05)


def http_proxy(url, heads, tls=None, drip_after=None):
    def script(caller):
        heads.append(read_head(caller))
        caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        tunnel(caller, url, drip_after)

    return scripted(script, tls)


def failure(kind, url):
    with pytest.raises(kind) as caught:
        call(url)
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("secure", [False, True])
def test_the_proxy_that_applies_is_used_whatever_the_others_hold(url, tls, secure, monkeypatch):
    with http_proxy(url, heads := [], secure and tls) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.replace("://", "://me:s3cr3t%2F@"))
        monkeypatch.setenv("ALL_PROXY", SOCKS)
        monkeypatch.setenv("HTTP_PROXY", "ftp://[")
        assert call(url) == {}
    assert base64.b64encode(b"me:s3cr3t/").decode() in heads[0]
    assert "token" not in heads[0]


def test_an_exempt_server_needs_no_usable_proxy(url, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", SOCKS)
    monkeypatch.setenv("HTTPS_PROXY", "ftp://[")
    monkeypatch.setenv("NO_PROXY", "[,127.0.0.1")
    assert call(url) == {}


def test_no_proxy_takes_domains_addresses_and_networks(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    for server, exempting, others in [
        ("a.b.invalid", "* b.invalid .b.invalid *.b.invalid A.b.invalid:443 https://a.b.invalid", "d b.invalid:1 . ::"),
        ("192.0.2.1:8", "192.0.2.1 192.0.2.0/24 192.0.2.1:8", "2.1 192.0.3.0/24 192.0.2.1:9 ::/0 /"),
        ("[::1]:1", "::1 [::1] [::1]:1 ::/64", "::2 [::1]:2 0.0.0.0/0"),
    ]:
        for entry in exempting.split() + others.split():
            monkeypatch.setenv("NO_PROXY", f"other.invalid, {entry}")
            assert (proxy_for(httpx2.URL(f"https://{server}")) is None) == (entry in exempting.split()), entry


def test_a_malformed_proxy_is_named_and_not_quoted(monkeypatch):
    monkeypatch.delattr(link.Link, "call")  # whatever gets past the checks makes no connection
    logins = [f"{scheme}://me:s3cr3t@" for scheme in ("ftp", "socks4", "socks", "")]
    hosts = ["", "[", "127.0.0.1:port", "127.0.0.1:99999", "a..invalid", "127.0.\n0.1"]
    for text in [
        *(f"{login}127.0.0.1:1" for login in logins),
        *(f"http://me:s3cr3t@{host}" for host in hosts),
        *(f"http://localhost:{start}{mark}s3cr3t@127.0.0.1:1" for mark in "/#?" for start in ("1", "s3cr3t")),
    ]:
        monkeypatch.setenv("HTTPS_PROXY", text)
        assert "HTTPS_PROXY" in failure(fv.InputError, "https://127.0.0.1:1")


def test_a_proxy_that_is_down_is_named(url, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"me:s3cr3t@127.0.0.1:{free_port()}")
    assert "through the proxy in ALL_PROXY" in failure(fv.StorageError, url)


def test_socks_without_its_package_says_what_to_install(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", SOCKS)
    assert "pip install socksio" in failure(fv.InputError, url)


def test_socks_works_with_its_package(url, monkeypatch):
    pytest.importorskip("socksio")

    def script(caller):
        for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):  # log in; welcome; connected
            asked.append(caller.recv(1024))
            caller.sendall(answer)
        tunnel(caller, url)

    asked = []
    with scripted(script) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.replace("http://", "socks5://me:s3cr3t@"))
        assert call(url) == {}
    assert asked[1].endswith(b"s3cr3t")


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("drip_after", [1, 2], ids=["handshake", "reply"])
def test_a_dripping_tunnel_times_out(url, tls, secure, drip_after, monkeypatch):
    monkeypatch.setenv("FACEVEIL_TIMEOUT", "0.2")
    with http_proxy(url, [], secure and tls, drip_after) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert "no answer in 0.2 s" in failure(fv.StorageError, url)
