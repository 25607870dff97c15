"""What passes between a client and a vault: protected templates, key tickets and decisions."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import FormatError

VALUE_TYPE = np.dtype("<f4")

_VERSION = 1
_HEAD = struct.Struct("<B8sfB")  # version, key id, weight, length of the wrapped key


class Ticket(NamedTuple):
    """What a client needs to protect a probe for one subject."""

    key_id: bytes
    wrapped_key: bytes  # empty where the person holds the key


class Template(NamedTuple):
    key_id: bytes  # of the record key, so it also tells one enrolment from the next
    wrapped_key: bytes
    weight: float  # the length of the mean of the samples; 1 for a single sample
    values: bytes  # a unit vector of VALUE_TYPE

    def score(self, probe: Array) -> float:
        """The mean cosine between a protected (k,) unit probe and the enrolled samples.

        The cosine with their mean would be higher for strangers too, and so exceed the calibrated false match rate.
        """
        return self.weight * min(max(float(np.frombuffer(self.values, VALUE_TYPE) @ probe), -1.0), 1.0)

    def pack(self) -> bytes:
        return _HEAD.pack(_VERSION, self.key_id, self.weight, len(self.wrapped_key)) + self.wrapped_key + self.values

    @classmethod
    def unpack(cls, content: bytes, start: int = 0) -> "Template":
        if len(content) < start + _HEAD.size or content[start] != _VERSION:
            raise FormatError(
                "A template is cut short, or has a format version that is unknown here. Upgrade faceveil."
            )
        _, key_id, weight, wrapped_size = _HEAD.unpack_from(content, start)
        middle = start + _HEAD.size + wrapped_size
        return cls(key_id, content[start + _HEAD.size : middle], weight, content[middle:])


@dataclass(frozen=True)
class Decision:
    """The outcome of a verification. True if matched."""

    matched: bool
    score: float | None  # None where a server withholds it
    threshold: float | None = field(default=None, compare=False)  # the one that decided

    def __bool__(self) -> bool:
        return self.matched


def template_values(templates: list[Template]) -> Array:
    """(n, k) from at least one template."""
    return np.frombuffer(b"".join([template.values for template in templates]), VALUE_TYPE).reshape(len(templates), -1)
