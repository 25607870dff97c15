"""What protection costs, and what an attacker gets."""
