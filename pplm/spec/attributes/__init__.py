"""The kinds of attribute, apart from any language model."""
