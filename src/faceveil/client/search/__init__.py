"""One-to-many search: a first pass over 8-bit copies in memory, then exact scores from the vault's own rows."""
