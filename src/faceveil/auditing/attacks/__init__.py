"""Attacks, filed by what the attacker knows. They run only on the arrays that the audit hands them."""
