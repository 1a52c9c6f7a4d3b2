"""The kinds of job, a folder each. Its `spec` says what can be asked, and loads no torch; its `pipeline` does it."""
