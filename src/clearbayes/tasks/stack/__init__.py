"""Restoring one image from many frames."""

from clearbayes.stacking.reporting import FrameReport, StackDetails
from clearbayes.tasks.stack.task import stack

__all__ = ["FrameReport", "StackDetails", "stack"]
