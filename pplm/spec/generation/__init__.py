"""The spec of a `generate` job, part by part."""
