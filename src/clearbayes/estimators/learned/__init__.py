"""Learned Wiener gains on top of non-local Bayes."""
