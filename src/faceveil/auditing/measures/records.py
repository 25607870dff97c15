"""What the audit's records share: rates with their intervals, and the JSON that they all turn into."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from faceveil.embeddings import Array
from faceveil.metrics.bootstrap import bundle_totals, interval, resample
from faceveil.metrics.linkability import Linkability

T = TypeVar("T", covariant=True)

FMRS = (1e-4, 1e-3, 1e-2)
# A rate is reported only if the data holds enough cases to expect this many events.
FEWEST_EVENTS = 3
INLINE = {"inline": True}  # marks a field whose own fields stand in its place in the JSON


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval. None stands for one that the data cannot support."""

    value: float
    low: float
    high: float

    @classmethod
    def of_rate(cls, value: float, replicates: Array, cases: int) -> "Estimate":
        """For a rate over so many independent `cases`."""
        low, high = interval(replicates)
        # Where nothing or everything happened, all resamples agree. The rule of three bounds what was not seen.
        unseen = min(3 / cases, 1.0)
        low, high = (1 - unseen if value == 1 else low), (unseen if value == 0 else high)
        return cls(value, min(low, value), max(high, value))


@dataclass(frozen=True)
class Strongest(Generic[T]):
    """The figures of the attack that does best, with its name and all the attacks."""

    best: T = field(metadata=INLINE)
    attack: str
    attacks: dict[str, T]


def rate(hits: Array, codes: Array | None = None, tries: Array | None = None, *, pairs: bool = False) -> Estimate:
    """sum(hits) / sum(tries), from (n,) counts for rows of the people `codes`. By default a row is a person's try."""
    codes = np.arange(len(hits)) if codes is None else codes
    tries = np.ones(len(hits)) if tries is None else tries
    counted = tries > 0
    people, index = np.unique(codes[counted], return_inverse=True)
    hits, tries = (bundle_totals(index, values=counts[counted])[:, 0] for counts in (hits, tries))
    replicates = resample(hits, pairs=pairs) / np.maximum(resample(tries, pairs=pairs), 1e-9)
    cases = len(people) * (len(people) - 1) // 2 if pairs else len(people)
    return Estimate.of_rate(float(hits.sum() / tries.sum()), replicates, cases)


def supports(fmr: float, impostor_pairs: int) -> bool:
    return fmr * impostor_pairs >= FEWEST_EVENTS


def value_of(estimate: Estimate | None) -> float | None:
    return None if estimate is None else estimate.value


def as_json(value: Any) -> Any:
    """Records as dicts and lists. An estimate `x` becomes "x" and "x_interval"; a field left at None is left out."""
    if isinstance(value, Linkability):
        return {name: getattr(value, name).tolist() for name in ("edges", "mated", "non_mated", "local")}
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if not is_dataclass(value):
        return value
    flat: dict[str, Any] = {}
    for part in fields(value):
        item = getattr(value, part.name)
        if item is None and part.default is None:
            continue
        if part.metadata == INLINE:
            flat |= as_json(item)
        elif part.type in (Estimate, Estimate | None):
            flat[part.name] = value_of(item)
            flat[f"{part.name}_interval"] = None if item is None else [item.low, item.high]
        else:
            flat[part.name] = as_json(item)
    return flat
