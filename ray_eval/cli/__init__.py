"""The entry point, which turns every way of ending into the right exit code."""

import signal
import sys
import traceback
from typing import NoReturn

from ray_eval.cli.commands import app
from ray_eval.core.errors import Exit
from ray_eval.core.secrets import redact


def main() -> NoReturn:
    # A name that the terminal cannot show is no reason to lose a table.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ray-eval")
    except SystemExit as stop:
        # Libraries exit 1 for many things, such as a closed pipe. Here it means a regression.
        sys.exit(Exit.FAILED if stop.code == 1 and stop.code is not Exit.REGRESSION else stop.code)
    except Exception:
        print(redact(traceback.format_exc()), file=sys.stderr)
    sys.exit(Exit.FAILED)
