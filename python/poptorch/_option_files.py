"""Options from a file of calls, and from JSON."""

import json
import os
import sys
from typing import Any

from . import enums


class ConfigFileError(Exception):
    """A line of an options file could not be run."""

    __module__ = "poptorch.options"


def run_file(options: Any, path: str | os.PathLike[str]) -> None:
    """Each line is Python, and continues `options.`. Like any script, the file must be trusted."""
    with open(path, encoding="utf-8") as file:
        lines = [line.strip() for line in file]
    scope = {"options": options, "poptorch": sys.modules["poptorch"], "torch": sys.modules["torch"]}
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        try:
            exec(f"options.{line}", scope)
        except SyntaxError as error:
            raise ConfigFileError(
                f"SyntaxError at line {number} of {os.path.basename(path)}: {error.msg}\n"
                f"> options.{line}"
            ) from error
        except Exception as error:
            error.add_note(f"at line {number} of {os.fspath(path)}: {line}")
            raise


def _argument(value: Any) -> Any:
    if isinstance(value, str):
        kind, _, member = value.removeprefix("poptorch.").partition(".")
        if kind in enums.__all__:
            members = getattr(enums, kind).__members__
            if member not in members:
                raise ValueError(f"{kind} has no member {member!r}, only {', '.join(members)}")
            return members[member]
    return value


def run_json(options: Any, text: str) -> None:
    calls = json.loads(text)
    if not isinstance(calls, dict):
        raise ValueError(f"the options must be a JSON object of setters, not {text!r:.80}")
    for path, arguments in calls.items():
        setter = options
        for name in path.split("."):
            setter = getattr(setter, name)
        setter(*map(_argument, arguments if isinstance(arguments, list) else [arguments]))
