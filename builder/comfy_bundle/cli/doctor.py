"""`comfy-bundle doctor`."""

import argparse
from pathlib import Path

from comfy_bundle.errors import InputError
from compile_kit.doctor.arguments import DESCRIPTION, add_arguments


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("doctor", help="name the faults in an install or a log", description=DESCRIPTION)
    add_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from compile_kit.doctor import command
    from compile_kit.doctor.findings import DoctorError

    try:
        return command.run(args, Path.cwd())
    except DoctorError as error:
        raise InputError(str(error)) from None
