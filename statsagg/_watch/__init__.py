"""Statistics for pipelines that users already have: `watch`, `stage` and `gather`."""
