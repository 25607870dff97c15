"""Erasers: keyless maps that remove attributes from a face vector. Each method's file holds its map and its fitter."""

from faceveil.erase.base import Eraser
from faceveil.erase.leace import Leace
from faceveil.erase.multi_ive import MultiIVE
from faceveil.erase.transport import Transport

# The audit draws them in this order.
ERASERS: dict[str, type[Eraser]] = {eraser.name: eraser for eraser in (MultiIVE, Transport, Leace)}
