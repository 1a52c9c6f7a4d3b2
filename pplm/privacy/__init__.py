"""Keeping the personal details of users' texts out of what is made from them."""
