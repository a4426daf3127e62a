"""Scale mixtures of Gaussians, ``X = sqrt(U) * Z``: priors for the coefficients of sparse representations."""
