"""The networks that jobs train, and the format that they are stored in."""
