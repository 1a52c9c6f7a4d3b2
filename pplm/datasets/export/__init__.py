"""Samples and datasets as files."""
