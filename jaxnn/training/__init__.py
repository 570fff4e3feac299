"""Optimizers, the training loop, and the sharding of runs over devices."""
