"""The only owner of SQL. Every state change of a job or chunk is one function and one transaction."""
