"""What doctor.bat runs."""

import argparse
import sys

from compile_kit.doctor.arguments import DESCRIPTION, add_arguments
from compile_kit.doctor.command import run
from compile_kit.doctor.findings import DoctorError
from compile_kit.manifest import running_root

parser = argparse.ArgumentParser(prog="doctor.bat", description=DESCRIPTION)
add_arguments(parser)
try:
    sys.exit(run(parser.parse_args(), running_root()))
except DoctorError as error:
    parser.exit(2, f"{error}\n")
