"""The entry of examples/export/shift.py, which the tests put in their libraries too."""

import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples" / "export"
shift_twice = runpy.run_path(str(FOLDER / "shift.py"))["shift_twice"]
