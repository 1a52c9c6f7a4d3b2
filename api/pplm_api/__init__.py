"""The HTTP API. A route parses, calls the store and renders; nothing here imports torch."""
