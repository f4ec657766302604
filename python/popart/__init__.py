"""PopART's Python API on the CPU: programs that say `import popart` run on Abele."""

from ._builder import *
from ._data_flow import *
from ._debug_info import *
from ._devices import *
from ._enums import *
from ._errors import *
from ._input_settings import *
from ._logging import *
from ._losses import *
from ._optimizers import *
from ._options import *
from ._patterns import *
from ._prefixes import *
from ._session import *
from ._step_io import *
from ._supported import *
from ._tensor_info import *
from ._transformer import *
from ._version import *
