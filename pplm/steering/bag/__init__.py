"""A bag of words: the attribute of a text that holds some of them."""
