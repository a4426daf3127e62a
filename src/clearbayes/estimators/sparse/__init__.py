"""Denoising by shrinking the coefficients of a transform."""
