"""Statistics and bottleneck diagnosis for ML input pipelines."""
