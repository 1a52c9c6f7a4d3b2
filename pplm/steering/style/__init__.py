"""A style: a perturbation of the cache that was fitted to some texts, so that the model writes like them."""
