"""Fit a regression model to a table: folds, members, stacking weights and intervals."""
