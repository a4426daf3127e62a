"""All Numba code. Importing a module here loads Numba, so callers import it when first needed."""
