"""The `label` job, which gives each of a user's own texts a label from the labels' descriptions."""
