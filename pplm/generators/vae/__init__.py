"""A conditional text VAE."""
