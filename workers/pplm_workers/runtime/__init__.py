"""The process around a worker, and the threads that watch it."""
