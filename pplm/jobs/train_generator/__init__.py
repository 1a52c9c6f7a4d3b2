"""The jobs that train a generator: `train_vae` and `train_masked_lm`."""
