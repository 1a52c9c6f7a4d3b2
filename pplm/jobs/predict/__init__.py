"""The `predict` job, which tries a dataset's classifier on a few texts."""
