"""Labelling texts from the labels' meanings, with no language model."""
