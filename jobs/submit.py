#!/usr/bin/env python3
"""The same as `ray-eval submit`: runs a job on a cluster, and exits with the driver's code."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # In a checkout, the package beside this folder is the one that is submitted.
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from ray_eval.cli import main

    sys.argv.insert(1, "submit")
    main()
