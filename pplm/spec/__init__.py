"""What a user can ask for and what comes back, defined once for the API, the CLI and the library."""
