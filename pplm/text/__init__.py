"""Words, sentences and duplicates in any script, with no model."""
