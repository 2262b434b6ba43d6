"""`behaviours`: what RL taught, as named groups of changes whose worth is measured."""

from .analysis import Behaviours, behaviours
from .result import BehavioursResult

__all__ = ["Behaviours", "BehavioursResult", "behaviours"]
