"""Regression on tables: readers, feature encoding, fitting, prediction and reports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["pictures"], {"estimator": ["Regressor"]}
)
