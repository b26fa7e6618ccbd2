"""Seeded rounds of faults, counted on the services' side: `python -m tests.soak --rounds 300`."""
