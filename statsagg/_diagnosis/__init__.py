"""One model of a pipeline, the sources that feed it, and the analysis over it."""
