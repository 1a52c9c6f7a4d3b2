"""The `generate` job, which makes steered samples of prompts."""
