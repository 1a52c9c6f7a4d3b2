"""The `train_style` job, which fits a model's cache to some texts and stores that as an attribute."""
