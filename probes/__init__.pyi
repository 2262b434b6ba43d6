from .decisions import top_decisions as top_decisions
from .noise import noise_floor as noise_floor
from .token_profile import profile as profile
