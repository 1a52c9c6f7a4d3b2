"""Reading users' files, and turning samples into datasets."""
