"""Python runs this as it starts, once `entry.prepare` has put this folder on its path.

It does not import lanewise: a program may set variables that NumPy reads on its first import.
"""

import importlib.util
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]

if importlib.util.find_spec("lanewise"):  # Another environment's Python is left alone.
    for _folder in ("compat", "stand_ins"):
        _file = os.path.join(os.path.dirname(os.path.dirname(_here)), _folder, "importer.py")
        _spec = importlib.util.spec_from_file_location(f"_lanewise_{_folder}", _file)
        assert _spec and _spec.loader
        _importer = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(_importer)
        _importer.install()

# This file hides the environment's own sitecustomize, so run that too.
_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
