"""Calls to a server: where they may go, how long they may take, when they are repeated, and what a refusal means."""

import json
import math
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2

from faceveil import errors
from faceveil.errors import AccessError, Error, InputError, StorageError
from faceveil.vault.wire import API, is_loopback, is_server

T = TypeVar("T")

_TIMEOUT_SECONDS = 15.0
_PAUSES = (0.1, 0.5)  # before each repeat
_PROXY_FAILURES = (502, 503, 504)
_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, Error)}


class Link:
    def __init__(self, url: str, token: str | None) -> None:
        address = checked_address(url)
        self._name, self._timeout = str(address).rstrip("/"), _timeout()
        token = (token or "").strip()
        if not token or not (token.isascii() and token.isprintable()):
            raise AccessError(f"The server {self._name} needs a token. Set FACEVEIL_TOKEN, or give --token (token=).")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            # Plain HTTP ignores the environment, or a proxy named there would carry it off this machine.
            secure = address.scheme == "https"
            self._http = httpx2.Client(headers=headers, trust_env=secure, verify=secure)
        except OSError as error:
            raise InputError(f"Cannot load the trusted certificates: {error}. Check SSL_CERT_FILE.") from None

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        operation: str,
        body: dict[str, Any] | None,
        read: Callable[[Any], T],
        *,
        patience: int = 1,
        done_if: type[Error] | None = None,
    ) -> T:
        """`read` of the server's reply. Every operation is safe to repeat.

        `patience` multiplies the time-out. `done_if` is the error that shows that an unanswered try did its work.
        """
        timeout = patience * self._timeout
        response, unanswered = self._send(operation, body, timeout)
        try:
            if response.status_code == httpx2.codes.OK:
                return read(response.json())
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        refusal = _refusal(response)
        if unanswered and type(refusal) is done_if:
            return read({})
        raise refusal or StorageError(
            f"{self._name} did not answer as a faceveil server does (HTTP {response.status_code}). "
            "Check the URL, and any proxy on the way."
        )

    def _send(self, operation: str, body: dict[str, Any] | None, timeout: float) -> tuple[httpx2.Response, bool]:
        """The reply, and whether an earlier try may have arrived."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body, ensure_ascii=False).encode())
        last_start, unanswered = time.monotonic() + 1.5 * timeout, False
        limits = httpx2.Timeout(timeout, connect=self._timeout)
        for pause in (*_PAUSES, math.inf):
            try:
                response = self._http.request(method, f"{self._name}{API}/{operation}", content=content, timeout=limits)
            except httpx2.RequestError as error:
                unanswered |= not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                timed_out = isinstance(error, httpx2.TimeoutException)
                cause = f"no answer in {timeout:g} s" if timed_out else str(error).rstrip(".") or "the connection broke"
            else:
                if response.status_code not in _PROXY_FAILURES or _refusal(response):
                    return response, unanswered
                unanswered, cause = True, f"a proxy answered HTTP {response.status_code}"
            if time.monotonic() + pause > last_start:
                break
            time.sleep(pause)
        doubt = " The call may have taken effect." if unanswered and body is not None else ""
        raise StorageError(f"Cannot reach the server {self._name}: {cause}.{doubt} Check the server, then retry.")


def _refusal(response: httpx2.Response) -> Error | None:
    """The error that a faceveil server reported, if this reply is one."""
    try:
        reply = response.json()
        return _ERRORS[reply["error"]](str(reply["message"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def checked_address(url: str) -> httpx2.URL:
    try:
        address = httpx2.URL(url)
        if (
            not is_server(url)
            or not address.host
            or address.userinfo
            or address.query
            or address.fragment
            or (address.port or 0) > 65_535
        ):
            raise ValueError
    except (httpx2.InvalidURL, ValueError):
        # The text may hold a password, so it is not quoted.
        raise InputError(
            "The server's URL cannot be used. Write https://host:port, and give the token apart."
        ) from None
    if address.scheme != "https" and not is_loopback(address.host):
        raise InputError(f"Plain HTTP would show the token and the ids to the network. Use https://{address.host}.")
    return address


def _timeout() -> float:
    try:
        if 0 < (seconds := float(os.environ.get("FACEVEIL_TIMEOUT") or _TIMEOUT_SECONDS)) <= 86_400:
            return seconds
    except ValueError:
        pass
    raise InputError("FACEVEIL_TIMEOUT is not a number of seconds between 0 and 86,400. Correct it, or unset it.")
