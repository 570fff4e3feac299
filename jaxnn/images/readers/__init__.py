"""Readers for labelled image data sets and for single image files."""
