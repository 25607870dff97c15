"""Secrets, sealing and derivations. A server may use `secret`, and none of the rest."""
