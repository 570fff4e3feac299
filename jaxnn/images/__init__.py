"""Image classification: data sets, recipes, augmentation, training, models and figures."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["pictures"], {"readers.image_files": ["image_files"]}
)
