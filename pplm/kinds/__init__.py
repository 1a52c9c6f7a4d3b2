"""The kinds of job. Each file has one kind's spec and its `Kind`, and `registry.py` lists them.

The engine and the client import this package, so it imports no torch, NumPy or service package.
"""
