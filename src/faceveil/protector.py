"""The client's secrets at work: from vectors to templates, and from stored templates back to their keys."""

import numpy as np

from faceveil.blocks import map_blocks
from faceveil.embeddings import Array, group_sums
from faceveil.errors import InvalidVectorError, WrongKeyError
from faceveil.keys import SEED_BYTES, Key, byte_rows, key_rows, random_keys, row_bytes
from faceveil.profile import Profile
from faceveil.schemes.rotation import rotate, unrotate
from faceveil.secret import key_id
from faceveil.site_key import KeyWrapper
from faceveil.template import VALUE_TYPE, Template, Ticket, template_values
from faceveil.vault.storage_key import Record

_WEIGHT_STEPS_AN_OCTAVE = 4


class Protector:
    def __init__(self, profile: Profile, site_key: Key) -> None:
        self.profile = profile
        self._wrapper = KeyWrapper(site_key)

    def templates(self, subjects: list[str], vectors: Array, codes: Array, held: Key | None = None) -> list[Template]:
        """One template for each subject, under a fresh key or the one they hold. Row i is of subjects[codes[i]]."""
        keys = random_keys(len(subjects)) if held is None else key_rows(held)
        protected = self.profile.protect(vectors, keys[codes])
        if len(subjects) == len(codes):
            values, weights = protected[np.argsort(codes)], np.ones(len(subjects))
        else:
            values, weights = _averaged(protected, codes)
        rows = row_bytes(values.astype(VALUE_TYPE, copy=False).view(np.uint8))
        return [
            Template(key_id(key), self._wrapper.wrap(key, subject) if held is None else b"", weight, row)
            for subject, key, weight, row in zip(subjects, row_bytes(keys), weights.tolist(), rows, strict=True)
        ]

    def record_key(self, subject: str, ticket: Ticket, held: Key | None) -> Key:
        if held is None and ticket.wrapped_key:
            return Key(self._wrapper.unwrap(ticket.wrapped_key, subject))
        if held is None:
            raise WrongKeyError(f"{subject!r} holds their own record key. Give it with --record-key (record_key=).")
        if key_id(key_rows(held).tobytes()) != ticket.key_id:
            raise WrongKeyError(f"This is not the current record key of {subject!r}. Use the last one given to them.")
        return held

    def unlock(self, stored: list[tuple[str, Template]]) -> Array:
        """(n, 32): the record keys of templates whose keys the vault holds."""
        return byte_rows([self._wrapper.unwrap(template.wrapped_key, subject) for subject, template in stored])

    def rerotated(self, page: list[Record], successor: "Protector") -> list[Record]:
        """The records under new record keys, wrapped by `successor`. Those without a stored key stay as they are."""
        places, stored = with_stored_keys(page)
        if not stored:
            return page
        old_keys = self.unlock(stored)
        new_keys = np.hstack([old_keys[:, :SEED_BYTES], random_keys(len(stored))[:, SEED_BYTES:]])
        values = template_values([template for _, template in stored])
        values = map_blocks(lambda rows, old, new: rotate(unrotate(rows, old), new), values, old_keys, new_keys)
        result = list(page)
        for place, (subject, old), key, row in zip(places, stored, row_bytes(new_keys), values, strict=True):
            wrapped = successor._wrapper.wrap(key, subject)
            template = Template(key_id(key), wrapped, old.weight, row.astype(VALUE_TYPE).tobytes())
            result[place] = page[place]._replace(template=template)
        return result


def with_stored_keys(page: list[Record]) -> tuple[list[int], list[tuple[str, Template]]]:
    """The places and contents of the records that are not revoked and whose key the vault holds."""
    places, stored = [], []
    for place, (subject, template, _) in enumerate(page):
        if template is not None and template.wrapped_key:
            places.append(place)
            stored.append((subject, template))
    return places, stored


def _averaged(protected: Array, codes: Array) -> tuple[Array, Array]:
    """Each subject's mean direction, and the mean's length. That is rounded down, so that it cannot identify them."""
    means = group_sums(protected, codes)
    lengths = np.linalg.norm(means, axis=1)
    if not (lengths > 1e-4).all():
        raise InvalidVectorError("One person's samples cancel out, so they are not one face. Check the captures.")
    means /= lengths[:, None]
    shortfall = np.maximum(1 - lengths / np.bincount(codes), 1e-9)
    rounded = 2 ** (np.ceil(np.log2(shortfall) * _WEIGHT_STEPS_AN_OCTAVE) / _WEIGHT_STEPS_AN_OCTAVE)
    return means, np.where(shortfall < 1e-6, 1.0, 1 - rounded)
