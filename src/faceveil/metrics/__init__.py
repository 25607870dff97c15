"""Metrics as pure functions of scores. Higher scores mean more alike, and a score equal to the threshold matches."""

from faceveil.metrics.identification import Searches, search
from faceveil.metrics.linkability import Linkability, dsys, maximal_linkability, score_linkability
from faceveil.metrics.verification import Roc, eer, roc, threshold_at_fmr, tmr_at_fmr

__all__ = [
    "Linkability",
    "Roc",
    "Searches",
    "dsys",
    "eer",
    "maximal_linkability",
    "roc",
    "score_linkability",
    "search",
    "threshold_at_fmr",
    "tmr_at_fmr",
]
