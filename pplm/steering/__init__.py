"""Steering: PPLM and whatever else changes a sequence's next-token logits. Start with `reference`, then `base`."""
