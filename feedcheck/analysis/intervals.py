"""How far the mean of a few independent figures may be from the truth."""

import math

import numpy as np
from numpy.typing import ArrayLike

#: Student's t for a two-sided 95 % interval, for 1 to 9 degrees of freedom. The last also serves for more.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


def margin_of_mean(figures: ArrayLike) -> float:
    """Half the width of the 95 % interval. It takes two figures or more."""
    count = int(np.size(figures))
    return _T_95[min(count - 1, len(_T_95)) - 1] * float(np.std(np.asarray(figures), ddof=1)) / math.sqrt(count)
