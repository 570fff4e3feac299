"""File formats and atomic writes, for both image models and table models."""
