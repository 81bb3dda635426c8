"""Writes an aggregator's statistics to event files from a background thread."""
