"""The task functions, and the path from the user's array to an `Estimate` that they share."""

import numpy as np

# glibc returns any freed block to the system if it is larger than all that were freed before, up to 32 MB. A task's
# temporary arrays would then be mapped anew each time, for up to a quarter of its time. This block is never touched.
np.empty(31 << 20, np.uint8)
