"""What searches return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    subject: str
    score: float
    matched: bool | None  # None is "undecided": the calibration does not reach a gallery of this size


@dataclass(frozen=True)
class Duplicate:
    first: str
    second: str
    score: float
