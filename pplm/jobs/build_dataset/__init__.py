"""The `build_dataset` job, which joins the samples of `generate` jobs into a dataset."""
