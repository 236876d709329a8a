"""P-values that allow for how many tests were made."""

import numpy as np

from ray_eval.core.comparison import Correction
from ray_eval.core.metric import Floats


def adjusted(p: Floats, correction: Correction) -> Floats:
    """Holm's bound the chance of any false alarm, and Benjamini and Hochberg's their share."""
    order, ranks = np.argsort(p), np.arange(len(p))
    if correction == "holm":
        ascending = np.maximum.accumulate(p[order] * (len(p) - ranks))
    else:
        ascending = np.minimum.accumulate((p[order] * len(p) / (ranks + 1))[::-1])[::-1]
    found: Floats = np.minimum(ascending, 1)[np.argsort(order)]
    return found
