"""Each source of measurements, turned into a `PipelineModel`: snapshots, logdirs and profiles."""
