"""Walkers, where they start, and how they move."""
