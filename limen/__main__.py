import os
import sys

# `python -m` puts the working folder first on the path, where someone's numpy.py would be taken for NumPy.
# It stays only if this package is from there. pathlib is not loaded yet, so it could be shadowed too.
if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH120
    del sys.path[0]

from limen.cli import main

raise SystemExit(main())
