"""Where the options ask for a profile."""

import os

from abele import _profile

from ..options import Options


def report_folder(options: Options) -> str | None:
    folder: str | None = getattr(options, "profile_dir", None)
    if folder is not None:
        return os.path.abspath(folder)
    engine = _profile.engine_options(options._Popart.options.get("engineOptions", {}))
    return _profile.report_folder(engine)


def names_modules(options: Options) -> bool:
    """Whether a capture is to note which module each node comes from."""
    return getattr(options, "module_namescope", True) and report_folder(options) is not None


def open_report(options: Options, trains: bool) -> _profile.AutoReport | None:
    folder = report_folder(options)
    name = getattr(options, "model_name", None) or ("training" if trains else "inference")
    return None if folder is None else _profile.AutoReport(folder, name)
