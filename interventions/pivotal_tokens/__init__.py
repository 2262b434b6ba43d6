"""`pivotal_tokens`: the tokens or sentences that change a model's chance of success."""

from .analysis import PivotalTokens, pivotal_tokens
from .result import PivotalTokensResult

__all__ = ["PivotalTokens", "PivotalTokensResult", "pivotal_tokens"]
