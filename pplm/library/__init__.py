"""Runs jobs in this process, with no server or queue."""
