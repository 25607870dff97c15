"""The papers' experiments, run on the user's data."""
