"""Jobs written as people write them: slow ones, each with its cause and its fix, and healthy ones.

The sizes suit a machine with 2 cores. Datasets are local classes, so workers must be forked.
"""
