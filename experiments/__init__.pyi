from .aliases import memorisation as memorisation
from .callback import ProfileCallback as ProfileCallback
from .estimate import estimate_memory as estimate_memory
from .runner import run as run
from .time_estimate import estimate_time as estimate_time
from .watching import watch as watch
