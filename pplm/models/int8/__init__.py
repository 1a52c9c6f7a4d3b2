"""Running a model with int8 weights on a CPU."""
