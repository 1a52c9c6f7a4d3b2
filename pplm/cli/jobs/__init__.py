"""The commands that submit, follow and download jobs, through the API."""
