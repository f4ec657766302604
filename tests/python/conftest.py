import os

from xdist.workermanage import NodeManager

# A worker that is killed on its way out writes no counts for `make coverage`.
NodeManager.EXIT_TIMEOUT = 300


def pytest_collection_modifyitems(config, items):
    """Leave out the tests marked `full` unless they are asked for."""
    if os.environ.get("ABELE_TEST_FULL") == "1" or config.option.markexpr:
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
    items[:] = [item for item in items if not item.get_closest_marker("full")]
