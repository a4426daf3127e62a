"""Our widefield PSFs beside those of psfmodels, an independent implementation: python benchmarks/optics.py"""

import numpy as np
import psfmodels

import clearbayes as cb

SIDE, PLANES, STEP, PLANE_STEP = 41, 21, 0.05, 0.15

for na, immersion in ((0.5, 1.0), (0.9, 1.0), (1.2, 1.33), (1.4, 1.518)):
    ours = cb.psf.Widefield(na, 0.52, immersion).kernel((PLANE_STEP, STEP, STEP), (PLANES, SIDE, SIDE))
    indices = dict.fromkeys(("ni", "ni0", "ns", "ng", "ng0"), immersion)
    theirs = psfmodels.make_psf(PLANES, SIDE, dxy=STEP, dz=PLANE_STEP, NA=na, wvl=0.52, model="vectorial", **indices)
    print(
        f"NA {na}: the largest difference is {np.max(abs(ours - theirs / theirs.sum())) / ours.max():.2%} of the peak"
    )
