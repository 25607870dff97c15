"""What only the holder of the site key can do: wrap and unwrap record keys, and derive the storage key."""

from faceveil.keys.expansion import Key
from faceveil.keys.secret import KEY_BYTES, Box, StorageKey, derive


def storage_key(site_key: Key) -> StorageKey:
    return StorageKey(derive(site_key.reveal(), b"storage key"))


class KeyWrapper:
    """Each wrapped key is bound to its subject, so a server cannot hand out one person's key as another's."""

    def __init__(self, site_key: Key) -> None:
        self._box = Box(derive(site_key.reveal(), b"wrap record keys"))

    def wrap(self, record_key: bytes, subject: str) -> bytes:
        return self._box.seal(record_key, subject.encode())

    def unwrap(self, wrapped: bytes, subject: str) -> bytes | None:
        """None unless this site wrapped a key for this subject."""
        record_key = self._box.open(wrapped, subject.encode())
        return record_key if record_key is not None and len(record_key) == KEY_BYTES else None
