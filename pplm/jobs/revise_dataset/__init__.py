"""The `revise_dataset` job, which makes the next version of a dataset from its review."""
