"""A masked language model that is trained to generate."""
