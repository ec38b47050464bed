"""Runs the `cuflight` command that was installed with this module."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    Value = str | int | float | datetime | timedelta | os.PathLike[str]
    Option = Value | Iterable[Value] | None
    PathName = str | os.PathLike[str]

Result = TypeVar("Result")

# The farthest that the prefix can be: PREFIX/lib/python3.12/site-packages/cuflight/this.py
LEVELS_TO_PREFIX = 5


class Error(Exception):
    """The command failed. The message names the cause."""


def find_command() -> str:
    """A notebook's PATH often lacks the environment's bin/, so the module's own prefix is first."""
    prefixes = list(Path(__file__).resolve().parents)[1:LEVELS_TO_PREFIX]
    folders = [*(str(prefix / "bin") for prefix in prefixes), *os.get_exec_path()]
    command = shutil.which("cuflight", path=os.pathsep.join(folders))
    if not command:
        raise Error("the cuflight command is neither installed with this module nor on PATH")
    return command


def option_words(name: str, value: Option) -> list[str]:
    flag = "--" + name.rstrip("_").replace("_", "-")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, timedelta):
        return [f"{flag}={value // timedelta(microseconds=1)}us"]
    if isinstance(value, datetime):
        return [f"{flag}={value.isoformat()}"]
    if isinstance(value, os.PathLike):
        return [f"{flag}={os.fspath(value)}"]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [f"{flag}={value}"]
    if not (words := [word for item in value for word in option_words(name, item)]):
        raise ValueError(f"{name} is an empty list")
    return words


def run(
    words: Sequence[str],
    paths: Sequence[PathName],
    options: Mapping[str, Option],
    parse: Callable[[IO[bytes]], Result],
) -> Result:
    """`parse` reads the command's output, and raises ValueError if that is not whole."""
    flags = [word for name, value in options.items() for word in option_words(name, value)]
    command = [find_command(), *words, *flags, "--", *(os.fspath(path) for path in paths)]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as messages:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages
        ) as process:
            assert process.stdout
            try:
                results = [parse(process.stdout)]
            except ValueError:
                results = []
        messages.seek(0)
        lines = [line.removeprefix("cuflight: ") for line in messages.read().splitlines()]
    if not results:
        raise Error("\n".join(lines) or f"no result; the command's status was {process.returncode}")
    for line in lines:
        warnings.warn(line.removeprefix("warning: "), stacklevel=3)
    return results[0]


def parse_json(output: IO[bytes]) -> dict[str, Any]:
    document: dict[str, Any] = json.load(output)
    return document


def stats(*paths: PathName, **options: Option) -> dict[str, Any]:
    """What `cuflight stats --format json` prints, as in stats("rings", report="kernels")."""
    return run(["stats", "--format=json"], paths, options, parse_json)


def explain(*paths: PathName, **options: Option) -> dict[str, Any]:
    """What `cuflight explain --json` prints: how the job ended, and why."""
    return run(["explain", "--json"], paths, options, parse_json)


def advise(*paths: PathName, **options: Option) -> dict[str, Any]:
    """What `cuflight advise --json` prints: what to fix first."""
    return run(["advise", "--json"], paths, options, parse_json)
