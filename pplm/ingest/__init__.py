"""Prompts, examples and word lists from files as people save them."""
