"""The storage key, and the sealing of a vault's rows with it."""

import hashlib
import struct
import time
from typing import NamedTuple

from faceveil.aead import Box
from faceveil.secret import Secret, derive
from faceveil.template import Template

HASH_BYTES = 16

_HEAD = struct.Struct("<?qH")  # active, seconds since 1970, length of the subject id
_SUBJECT_BLOCK = 64  # ids are padded, since their length would narrow down who is who


class StorageKey(Secret):
    """Seals rows and authenticates tokens. It cannot unwrap a record key."""

    __slots__ = ()
    kind = "storage key"


class Record(NamedTuple):
    subject: str
    template: Template | None  # None once revoked
    changed: int  # seconds since 1970

    @classmethod
    def now(cls, subject: str, template: Template | None) -> "Record":
        return cls(subject, template, int(time.time()))


class Sealer:
    """One vault's keys. The vault's id goes into each, so two sites that share a key still cannot be linked."""

    def __init__(self, key: StorageKey, vault_id: bytes, profile_id: str = "") -> None:
        self.key_id = key.id
        self.box = Box(derive(key.reveal() + vault_id, b"seal rows"))
        self._hasher = hashlib.blake2b(key=derive(key.reveal() + vault_id, b"hash subjects"), digest_size=HASH_BYTES)
        self._context = b"record " + profile_id.encode()

    def subject_hash(self, subject: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(subject.encode())
        return hasher.digest()

    def seal(self, record: Record, subject_hash: bytes) -> bytes:
        name = record.subject.encode()
        head = _HEAD.pack(record.template is not None, record.changed, len(name))
        body = b"" if record.template is None else record.template.pack()
        return self.box.seal(head + name + bytes(-len(name) % _SUBJECT_BLOCK) + body, self._context + subject_hash)

    def open(self, sealed: bytes, subject_hash: bytes) -> Record | None:
        """None for a row that was altered, or moved from another subject, profile or vault."""
        content = self.box.open(sealed, self._context + subject_hash) if isinstance(subject_hash, bytes) else None
        if content is None:
            return None
        active, changed, length = _HEAD.unpack_from(content)
        end = _HEAD.size + length
        template = Template.unpack(content, end + -length % _SUBJECT_BLOCK) if active else None
        return Record(content[_HEAD.size : end].decode(), template, changed)
