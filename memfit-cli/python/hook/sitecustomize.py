"""memfit puts this first on PYTHONPATH. It starts the hook, and then the sitecustomize that it hides."""

import os
import sys

_folder = os.path.dirname(__file__)

try:
    # The package is loaded under a private name, so that `import memfit` still finds a job's own module.
    if "_memfit" not in sys.modules:
        sys.modules["_memfit"] = type(sys)("_memfit")
        sys.modules["_memfit"].__path__ = [os.path.join(os.path.dirname(_folder), "memfit")]
        __import__("_memfit._hook")._hook.install()
except Exception:  # Whatever this Python is, the job must run.
    pass

# Where PYTHONPATH was replaced or ignored, a trial runs this file by its path, and nothing is hidden.
if __name__ == "sitecustomize":
    _places = [(_place, _entry) for _place, _entry in enumerate(sys.path) if _entry == _folder]
    _this = sys.modules.pop(__name__)
    sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
    try:
        __import__(__name__)
    except ImportError as _error:
        if getattr(_error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _this)
        for _place, _entry in _places:
            sys.path.insert(_place, _entry)
