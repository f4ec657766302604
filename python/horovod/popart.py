"""Horovod's calls for PopART.

This folder has no __init__.py, so a Horovod that is installed takes precedence over it.
"""

from popdist.horovod import *  # noqa: F403
