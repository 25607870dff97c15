"""Where a call may go."""

import re

import httpx2

from faceveil.api.wire import is_loopback, is_server
from faceveil.errors import InputError

_HOST = re.compile(rb"[\w.-]+|.*:.*")  # httpx checks an IPv6 address, but escapes what is wrong in a name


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
