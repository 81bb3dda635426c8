"""Finds the stretches of a run that were much slower than the rest, and what changed in each."""
