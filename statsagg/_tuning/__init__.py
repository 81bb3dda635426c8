"""`tune`: chooses a DataLoader's settings by trying them."""
