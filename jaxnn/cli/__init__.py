"""The command line. Commands import JAX only when they run, so --help responds immediately."""
