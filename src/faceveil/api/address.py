"""Where a call may go, and through which proxy. Proxies that do not apply are not even parsed."""

import importlib.util
import ipaddress
import re
import ssl
from dataclasses import dataclass
from urllib.request import getproxies

import httpcore2
import httpx2

from faceveil.api.wire import is_loopback, is_server
from faceveil.errors import InputError

_HOST = re.compile(rb"[\w.-]+|.*:.*")  # httpx checks an IPv6 address, but escapes what is wrong in a name

_SOCKS = ("socks5", "socks5h")


def checked_address(url: str) -> httpx2.URL:
    address = parsed(url)
    if address is None or not is_server(url) or address.userinfo:
        # The text may hold a password, so it is not quoted.
        raise InputError("The server's URL cannot be used. Write https://host:port, and give the token apart.")
    if address.scheme != "https" and not is_loopback(address.host):
        raise InputError(f"Plain HTTP would show the token and the ids to the network. Use https://{address.host}.")
    return address


def parsed(url: str) -> httpx2.URL | None:
    """None unless it has a host and a port that a socket would take, and neither a query nor a fragment."""
    try:
        address = httpx2.URL(url)
        address.raw_host.decode().encode("idna")  # refuses an empty or overlong label
        usable = address.host and _HOST.fullmatch(address.raw_host) and 0 <= (address.port or 0) <= 65_535
    except (httpx2.InvalidURL, ValueError):
        return None
    return address if usable and not (address.query or address.fragment) else None


@dataclass(frozen=True)
class Proxy:
    variable: str  # errors name this, since its value may hold a password
    url: httpx2.URL

    def for_pool(self, tls: ssl.SSLContext | None) -> httpcore2.Proxy:
        url = self.url
        login = (url.username.encode(), url.password.encode()) if url.userinfo else None
        origin = httpcore2.URL(scheme=url.scheme, host=url.raw_host, port=url.port, target="/")
        return httpcore2.Proxy(origin, login, ssl_context=tls if url.scheme == "https" else None)


def proxy_for(server: httpx2.URL) -> Proxy | None:
    if server.scheme != "https":
        return None  # a proxy would carry plain HTTP off this machine
    settings = {kind: text.strip() for kind, text in getproxies().items()}
    kind = next((kind for kind in ("https", "all") if settings.get(kind)), None)
    if kind is None or any(_exempts(entry, server) for entry in settings.get("no", "").replace(",", " ").split()):
        return None
    variable, text = f"{kind.upper()}_PROXY", settings[kind]
    url = parsed(text if "://" in text else f"http://{text}")
    way_round = f"or add {server.host} to NO_PROXY"
    # A path is what an unescaped / makes of a password, whose start would then be taken for the host and port.
    if url is None or url.scheme not in ("http", "https", *_SOCKS) or "@" in url.path:
        raise InputError(
            f"The proxy in {variable} (or {variable.lower()}) cannot be used. Write http://, https:// or socks5://, "
            f"then [user:password@]host:port with the password percent-encoded, {way_round}."
        )
    if url.scheme in _SOCKS and importlib.util.find_spec("socksio") is None:
        raise InputError(
            f"{variable} (or {variable.lower()}) names a SOCKS proxy, which needs one more package. "
            f"Run pip install socksio, {way_round}."
        )
    return Proxy(variable, url)


def _exempts(entry: str, server: httpx2.URL) -> bool:
    """An entry of NO_PROXY is *, an address, a network or a domain. One that is none of them exempts nothing."""
    entry = entry.lower().removeprefix("https://").rstrip("/")
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{server.port or 443}")
    try:
        address = ipaddress.ip_address(server.host)
    except ValueError:
        ending = entry.lstrip("*") if entry.startswith((".", "*")) else entry
        names = (server.host, server.raw_host.decode())
        return any(name == ending or name.endswith("." + ending.removeprefix(".")) for name in names)
    try:
        return address in ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return False
