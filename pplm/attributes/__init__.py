"""Attribute models: a loss over the next-token distribution, and a score for a finished text."""
