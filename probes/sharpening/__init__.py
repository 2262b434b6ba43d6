"""`sharpening`: how much of RL's gain the base gets alone, by favouring what it finds likeliest."""

from .analysis import Sharpening, sharpening
from .result import SharpeningResult

__all__ = ["Sharpening", "SharpeningResult", "sharpening"]
