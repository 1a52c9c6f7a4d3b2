"""The default VAE: a pretrained decoder, tuned under a fixed encoder, that can copy from a source."""
