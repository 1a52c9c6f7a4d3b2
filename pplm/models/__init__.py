"""Networks that turn a cache and one input into the next hidden state."""
