"""Benchmarks of jaxnn and its peers, timed in the same run. Keep the machine otherwise idle."""
