"""The kinds of attribute, one file each. `base` says what a kind must do.

The API reads this package, so it loads no torch on import: a model works through its tensors' own methods.
"""
