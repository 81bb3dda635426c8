"""Each rule reads a `Case` and yields drafts of findings. `findings.py` lists them."""
