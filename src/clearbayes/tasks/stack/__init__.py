"""Restoring one image from many frames."""

from clearbayes.tasks.stack.task import FrameReport, StackDetails, stack

__all__ = ["FrameReport", "StackDetails", "stack"]
