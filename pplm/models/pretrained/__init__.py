"""Pretrained causal language models, as transformers loads them."""
