"""Compares two runs of a pipeline."""
