"""The writer for a model behind an OpenAI-compatible server."""
