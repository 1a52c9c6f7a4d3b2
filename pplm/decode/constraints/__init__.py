"""Keeping each text to its constraints, by ruling tokens out and favouring others where they fit."""
