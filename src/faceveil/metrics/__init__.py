"""Metrics as pure functions of scores. Higher scores mean more alike, and a score equal to the threshold matches."""

from faceveil.metrics.verification import Roc, eer, roc, threshold_at_fmr, tmr_at_fmr

__all__ = ["Roc", "eer", "roc", "threshold_at_fmr", "tmr_at_fmr"]
