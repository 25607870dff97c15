"""What protection costs, and what an attacker gets."""

import lazy_loader

# On first use, so that a worker that needs one attack does not load them all.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
