"""Read files and data frames as typed columns, without JAX. Start at `dispatch.py`."""
