"""Whether two trainings changed the same decisions, and in the same way."""

from .analysis import Agreement, agreement

__all__ = ["Agreement", "agreement"]
