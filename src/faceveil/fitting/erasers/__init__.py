"""Fitting the erasers of `faceveil.erase`."""

from faceveil.fitting.erasers.forest import PUBLISHED_FOREST, Forest
from faceveil.fitting.erasers.ive import multi_ive
from faceveil.fitting.erasers.methods import DEFAULT_METHOD, METHODS, fit_eraser

__all__ = ["DEFAULT_METHOD", "METHODS", "PUBLISHED_FOREST", "Forest", "fit_eraser", "multi_ive"]
