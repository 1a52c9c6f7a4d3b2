"""Rules that a text must keep, and the grammars that enforce them."""
