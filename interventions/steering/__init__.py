"""Vectors that are added to the base's layers, and how much of RL's gain they reproduce."""

from .analysis import Steering, steering

__all__ = ["Steering", "steering"]
