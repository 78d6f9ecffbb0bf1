import os
import sys

# `python -m` puts the working folder first on the path, where someone's numpy.py would be taken for NumPy.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():  # noqa: PTH109 (pathlib is not yet loaded)
    del sys.path[0]

from limen.cli import main

raise SystemExit(main())
