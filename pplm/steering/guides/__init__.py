"""What the guides of every kind of attribute are made of.

Their constants are for strength 1. Budgets are in nats of KL divergence a token, and bonuses and penalties in logits.
"""
