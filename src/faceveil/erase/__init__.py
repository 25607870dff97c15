"""Fitted erasers: keyless maps that remove attributes from a face vector. They need NumPy alone, and no label."""

from faceveil.erase.leace import Leace
from faceveil.erase.multi_ive import MultiIVE
from faceveil.erase.transport import Transport

Eraser = Transport | Leace | MultiIVE

ERASERS: dict[str, type[Eraser]] = {Transport.name: Transport, Leace.name: Leace, MultiIVE.name: MultiIVE}

__all__ = ["ERASERS", "Eraser", "Leace", "MultiIVE", "Transport"]
