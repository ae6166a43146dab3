"""Names for the kinds of NumPy array that pass between the parts."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Bytes = NDArray[np.uint8]
Seconds = NDArray[np.float64]
