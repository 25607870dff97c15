"""The four experiments of Multi-IVE (Melzi et al., 2023, section 5)."""

from faceveil.reproduce.multi_ive.experiments import reproduce
from faceveil.reproduce.multi_ive.settings import FULL, QUICK, Effort

__all__ = ["FULL", "QUICK", "Effort", "reproduce"]
