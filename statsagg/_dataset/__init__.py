"""`Dataset`: a pipeline of generators that record their statistics."""
