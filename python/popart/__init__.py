"""PopART's Python API on the CPU: programs that say `import popart` run on Abele."""

from ._enums import *
from ._errors import *
from ._tensor_info import *
from ._version import *
