"""Perturb, fuse, sample, score and select. Knows no job, database or model family."""
