"""Writers take requests for texts and give back drafts. Synthesis knows no more of a model than that."""
