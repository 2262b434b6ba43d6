from .aliases import memorisation as memorisation
from .estimate import estimate_memory as estimate_memory
from .runner import run as run
from .time_estimate import estimate_time as estimate_time
