"""Estimators, on plain arrays in one layout."""

from clearbayes.estimators.textbook import TextbookBayes, group_lmmse

__all__ = ["TextbookBayes", "group_lmmse"]
