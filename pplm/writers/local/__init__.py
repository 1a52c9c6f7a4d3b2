"""The writer that runs a chat model in this process, and so can read and steer its logits."""
