"""Carries out a plan: on Ray, with one Ray Data stream for each model, or in this process."""

import os

# Under `uv run`, Ray would upload the current folder and start every worker through uv.
# It reads this setting when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
