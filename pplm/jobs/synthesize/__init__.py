"""Writing a labelled dataset from a description: plan keywords, draw steered texts, and choose among them."""
