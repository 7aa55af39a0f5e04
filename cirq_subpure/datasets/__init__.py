"""Data: generators, file readers, splits and amplitude encoding.

Names are imported on first use from the list in `__init__.pyi`, since `Scaler` needs scikit-learn,
which takes a second to import.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
