"""A described attribute: a few words that say what a text is like, which the language model itself interprets."""
