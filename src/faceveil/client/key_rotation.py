"""Moving a vault to another site key, with no new captures."""

import numpy as np

from faceveil._runtime.blocks import map_blocks
from faceveil.api.template import VALUE_TYPE, Template
from faceveil.client.protector import unwrapped
from faceveil.errors import InputError
from faceveil.keys.expansion import SEED_BYTES, Key, random_keys, row_bytes
from faceveil.keys.secret import key_id
from faceveil.keys.site_key import KeyWrapper, storage_key
from faceveil.schemes.rotation import rotate, unrotate
from faceveil.vault import Page, Vault
from faceveil.vault.sealing import Record


def rotate_site_key(vault: Vault, old: KeyWrapper, new_key: Key) -> tuple[Vault, list[int]]:
    """The vault under the new key, and the rows whose wrapped key was junk, and still is. A purge is owed."""
    if not isinstance(new_key, Key) or storage_key(new_key).id == vault.key_id:
        raise InputError("Rotation needs a new site key. Make one with Key.generate(), and save it first.")
    new, junk = KeyWrapper(new_key), []

    def convert(page: Page) -> list[Record]:
        found = unwrapped(old, page)
        junk.extend(found.junk)
        if not found.subjects:
            return page.records
        keys = np.hstack([found.keys[:, :SEED_BYTES], random_keys(len(found.keys))[:, SEED_BYTES:]])
        values = map_blocks(lambda rows, was, now: rotate(unrotate(rows, was), now), found.values, found.keys, keys)
        columns = zip(found.subjects, row_bytes(keys), found.weights.tolist(), values.astype(VALUE_TYPE), strict=True)
        templates = {
            subject: Template(key_id(key), new.wrap(key, subject), weight, row.tobytes()).pack()
            for subject, key, weight, row in columns
        }
        return [record._replace(payload=templates.get(record.subject, record.payload)) for record in page.records]

    return vault.rekeyed(storage_key(new_key), convert), junk
