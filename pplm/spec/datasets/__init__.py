"""Datasets: how they are asked for, their rows and labels, and their review."""
