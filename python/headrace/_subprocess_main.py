"""The entry point of the Python subprocesses that the `headrace` executable starts."""

from __future__ import annotations

import importlib
import os
import sys


def run_module(module_name: str) -> None:
    """Runs `main` of one of this package's modules, from standard input to standard output.

    On a failure the output is the message, and the exit status is 2 for a ValueError.
    """
    response_stream = os.fdopen(os.dup(1), "wb")
    # Output that a library prints must not corrupt the response.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    status = 1
    try:
        result = importlib.import_module(f"headrace.{module_name}").main(sys.stdin.buffer.read())
        status = 0
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        result = f"{package} is missing; install it with `{sys.executable} -m pip install {package}`".encode()
    except Exception as error:
        result = " ".join(str(error).split()).encode()
        status = 2 if isinstance(error, ValueError) else 1
    with response_stream:
        response_stream.write(result)
    sys.exit(status)
