"""Celery workers: claim a step from SQL, run it on the engine, store what it made."""
