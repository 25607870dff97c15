"""What a server and its clients agree on."""

import base64
import ipaddress

API = "/v1"
MAX_BODY_BYTES = 256 * 1024
MAX_BATCH_BYTES = 4 * 1024 * 1024
MAX_BATCH_PEOPLE = 1000
MAX_HEAD_BYTES = 32 * 1024


def encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def decode(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def is_server(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def is_loopback(host: str) -> bool:
    """No name is looked up: the answer could change before the connection is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
