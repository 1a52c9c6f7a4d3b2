"""Trains VAEs and masked models on public data, and measures what they write."""
