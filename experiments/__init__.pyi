from .estimate import estimate_memory as estimate_memory
from .memory_study.study import memorisation as memorisation
from .runner import run as run
