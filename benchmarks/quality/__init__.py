"""Accuracy and fluency by independent judges: `python -m benchmarks.quality`."""
