"""The `embed` job, which places texts in a trained VAE's latent space."""
