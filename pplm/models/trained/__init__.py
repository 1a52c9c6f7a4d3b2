"""The generators that users train: their networks, training, stored format and backbones."""
