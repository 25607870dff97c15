"""Secrets, sealing and derivations. A server may use `secret` and `aead`, and none of the rest."""
