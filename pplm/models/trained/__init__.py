"""The generators that users train: their networks, stored format and backbones."""
