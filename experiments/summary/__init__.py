"""One table for a run's trained models and sets of problems."""

from .analysis import Summary

__all__ = ["Summary"]
