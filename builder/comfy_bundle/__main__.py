"""`python -m comfy_bundle`."""

import sys

from comfy_bundle.cli import main

sys.exit(main())
