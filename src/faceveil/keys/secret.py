"""What every kind of key shares: 256 opaque bits, a public id, a private file, derivation and sealing."""

import base64
import hashlib
import hmac
import json
import os
import re
import secrets
from typing import ClassVar, NoReturn, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from faceveil._runtime.files import PathLike, read_bytes, write_bytes
from faceveil.errors import FormatError, InputError, WrongKeyError

KEY_BYTES = 32
KEY_ID_BYTES = 8

_FILE_VERSION = 1
_MAX_FILE_BYTES = 4096
# Also a file whose quotes a shell has eaten, and a bare key in hex. Those are refused, but never repeated.
_CONTENT = re.compile(r"\{.*faceveil (storage )?key|secret\W*: |^[0-9a-fA-F]{64}$", re.DOTALL)

_NONCE_BYTES = 12


def is_key_content(value: object) -> bool:
    """Whether this is a key file's text, given in place of its name."""
    return isinstance(value, str | bytes | os.PathLike) and bool(_CONTENT.search(os.fsdecode(value)))


def key_id(material: bytes) -> bytes:
    """A public name for a key, which tells nothing about it."""
    return derive(material, b"id", KEY_ID_BYTES)


def derive(material: bytes, label: bytes, size: int = KEY_BYTES) -> bytes:
    """`size` bytes that depend one-way on a key, and are independent for each label."""
    return derive_many([material], label, size)[0]


def derive_many(materials: list[bytes], label: bytes, size: int) -> list[bytes]:
    prefix, shake = b"faceveil 1 " + label + b"\0", hashlib.shake_128
    return [shake(prefix + material).digest(size) for material in materials]


class Secret:
    """A key that cannot be printed or pickled by accident."""

    __slots__ = ("_material",)
    kind: ClassVar[str]

    def __init__(self, material: bytes) -> None:
        if not isinstance(material, bytes) or len(material) != KEY_BYTES:
            raise InputError(f"A key is exactly {KEY_BYTES} bytes. Make one with Key.generate().")
        self._material = material

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(KEY_BYTES))

    @property
    def id(self) -> str:
        return key_id(self._material).hex()

    def reveal(self) -> bytes:
        """The secret bytes, for a secrets manager. The constructor takes them back."""
        return self._material

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file that only its owner can read."""
        write_bytes(path, self.content().encode() + b"\n", private=True, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """From a key's file, or from that file's content, which is how secrets are injected."""
        if is_key_content(path):
            return cls._parse(os.fsencode(path), "The text given as the key")
        return cls._parse(read_bytes(path, kind=cls.kind, limit=_MAX_FILE_BYTES), str(path))

    def content(self) -> str:
        """The secret text of the key's file."""
        secret = base64.b64encode(self._material).decode()
        return json.dumps(
            {"format": f"faceveil {self.kind}", "version": _FILE_VERSION, "id": self.id, "secret": secret}
        )

    @classmethod
    def _parse(cls, text: bytes, name: str) -> Self:
        damaged = FormatError(f"{name} is not a faceveil {cls.kind}, or is damaged. Check it, or restore it.")
        try:
            content = json.loads(text)
            if content["version"] != _FILE_VERSION:
                raise FormatError(f"{name} has a format version that is unknown here. Upgrade faceveil.")
            key = cls(base64.b64decode(content["secret"], validate=True))
            found, recorded_id = content["format"], content["id"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise damaged from None
        if key.id != recorded_id or found not in [f"faceveil {kind}" for kind in ("key", "storage key")]:
            raise damaged
        if found != f"faceveil {cls.kind}":
            raise WrongKeyError(f"{name} holds a {found}, but this needs a faceveil {cls.kind}. Give the other one.")
        return key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and hmac.compare_digest(self._material, other._material)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A key cannot be pickled or copied. Use save() and load().")


class StorageKey(Secret):
    """Seals rows and authenticates tokens. It cannot unwrap a record key."""

    __slots__ = ()
    kind = "storage key"


class Box:
    """Authenticated encryption, for rows and wrapped keys: a random nonce, then AES-256-GCM."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, content: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, context)

    def open(self, sealed: bytes, context: bytes) -> bytes | None:
        """None unless `sealed` is unchanged and was made with this key and context."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
        except (InvalidTag, TypeError, ValueError):
            return None
