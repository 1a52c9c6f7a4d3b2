"""The key/value cache, attention over it, and its gradient."""
