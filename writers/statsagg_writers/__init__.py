"""TensorBoard event files: records, writing and reading."""
