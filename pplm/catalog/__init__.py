"""The attribute models and language models that jobs can name. Nothing here imports torch."""
