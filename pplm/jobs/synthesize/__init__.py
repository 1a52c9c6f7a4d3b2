"""Making a labelled dataset from a description: ask a writer for texts, and keep the sound ones."""
