"""Names for the kinds of array that cross this package's interfaces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Integers = NDArray[np.int64]
# float64 where every amplitude is real, which halves the memory and quarters the arithmetic;
# complex128 otherwise.
Amplitudes = NDArray[Any]
