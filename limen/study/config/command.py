"""The command that runs a study again."""

import os
import re
import shlex

from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_studies
from limen.study.config.overrides import MULTIRUN_FLAGS, key_of, parse_overrides
from limen.study.config.schema import LOCATION_KEYS
from limen.study.record.publishing import without_paths


def command(sweep: Sweep, *, allow_deviations: bool = False) -> str:
    """How to run the same study from its folder. Local paths stay out, since results get published."""
    built_in = built_in_studies().get(sweep.path.stem) == sweep.path.resolve()
    overrides = [each for each in sweep.overrides if key_of(each) not in (*LOCATION_KEYS, *MULTIRUN_FLAGS)]
    flags = ["-m"] if parse_overrides(overrides).swept else []
    inside = re.compile(rf"(?<=[=,:\['\" ]){re.escape(str(sweep.folder) + os.sep)}")
    overrides = [without_paths(inside.sub("", each)) for each in overrides]
    if allow_deviations:
        flags.append("--allow-deviations")
    if sweep.trust_code:
        flags.append("--trust-code")
    return shlex.join(["limen", "run", sweep.path.stem if built_in else sweep.path.name, *flags, *overrides])
