"""The command line. Command modules import nothing heavy until a handler runs."""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import hpccpm
from hpccpm.cli import cohorts, jobs
from hpccpm.errors import HpccpmWarning, InputError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hpccpm", description=hpccpm.__doc__)
    parser.add_argument("--version", action="version", version=f"hpccpm {hpccpm.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (jobs, cohorts):
        module.add_commands(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return exit_status(lambda: arguments.handler(arguments))


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command, putting its warnings and the user's mistakes in plain sentences."""
    show_other, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *details: Any, **more: Any) -> None:
        if not issubclass(category, HpccpmWarning):
            show_other(message, category, *details, **more)
        elif str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    # Being terminated cleans up as Ctrl-C does, so that no worker job is left in the queue.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            return command() or 0
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command carries on from what has finished.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
