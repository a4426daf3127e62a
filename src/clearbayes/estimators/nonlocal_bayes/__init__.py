"""Our variant of non-local Bayes, on the compiled kernels: passes, chained into schemes, chosen as presets."""
