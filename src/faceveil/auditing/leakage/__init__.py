"""What an attacker can still learn about sex, age, ethnicity or any other labelled attribute."""

from faceveil.auditing.leakage.attack import attribute_accuracy
from faceveil.auditing.leakage.section import measure_leakage

__all__ = ["attribute_accuracy", "measure_leakage"]
