"""A GPU's token step: a model's passes in a few fixed shapes, compiled and then repeated as CUDA graphs."""
