"""What an attacker can still learn about sex, age, ethnicity or any other labelled attribute."""

from faceveil.auditing.leakage.figure import draw_leakage
from faceveil.auditing.leakage.section import attribute_accuracy, measure_leakage

__all__ = ["attribute_accuracy", "draw_leakage", "measure_leakage"]
