"""The steps from a TensorFlow profile to a model: calls, then epochs, then costs."""
