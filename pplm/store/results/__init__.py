"""What users store and what jobs make."""
