"""Where recording and diagnosis meet: what a pipeline is made of, and how hosts are named."""
