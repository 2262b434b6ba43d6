from .contrasts import Contrast as Contrast
from .correction_data import corrections as corrections
from .cross_sampling import cross_sample as cross_sample
from .formats import export as export
from .patching import patch as patch
from .patching import path_patch as path_patch
