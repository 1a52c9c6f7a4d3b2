"""A head: a linear classifier on the mean hidden state, with one of its labels as the target."""
