"""Fits attribute models to labelled examples."""
