"""Turning samples into dataset files."""
