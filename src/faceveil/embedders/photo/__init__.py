"""Photos to vectors: decode, find the one face, align it, run a recogniser."""
