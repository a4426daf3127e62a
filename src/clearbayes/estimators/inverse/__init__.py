"""The solver for inverse problems: any observation model, with any prior."""
