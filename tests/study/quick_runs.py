"""Real registrations and runs, less the slow steps that decide no status: model, statistics and pages."""

import re

import pandas as pd

from limen.study.config.compose import Sweep
from limen.study.config.hydra_app import Launcher
from limen.study.config.schema import validate_study
from limen.study.prereg.registration import register
from limen.study.prereg.status import prepare
from limen.study.run.pooling import Pooled
from limen.workflow import run_sweep


class Lab:
    """Studies in one folder. `fault` is where the next run fails: "cells", "evaluation" or "interrupt"."""

    def __init__(self, folder, model, monkeypatch):
        self.folder, self.model, self.fault = folder, model, None
        for name, stand_in in {
            "study.run.execute.run_jobs": lambda *_: {},
            "study.run.execute.software": lambda *_: {},
            "study.run.execute.pool": self._pool,
            "study.run.execute.conclude": self._conclude,
            "study.prereg.registration._check_feasible": lambda *_: None,
            "study.prereg.registration._already_extracted": lambda *_: [],
            "report.files.render_report": lambda *_: None,
        }.items():
            monkeypatch.setattr(f"limen.{name}", stand_in)

    def sweep(self, family, name="study", fraction=0.5, ledger=None, **keys):
        content = {
            "name": name,
            "models": [{"id": self.model}],
            "families": [{"name": "f", **family}],
            "confirmation": fraction and {"fraction": fraction},
            "ledger": ledger and self.folder / ledger,
            "output_dir": self.folder / "out",
            **keys,
        }
        return Sweep(self.folder / f"{name}.yaml", (), {"": validate_study(content, name)}, Launcher())

    def register(self, *given, **keys):
        return register(prepare(self.sweep(*given, **keys)), replace_lock=True)[1]

    def run(self, *given, **keys):
        return run_sweep(self.sweep(*given, **keys), allow_deviations=True)

    def registration(self, *given, **keys):
        return self.run(*given, **keys).results["registration"]

    def _pool(self, workload, *_):
        """A row's `tag` is the #word in its response, if it has one."""
        rows = [
            (cell.family.name, "".join(re.findall(r"#\w+", item.response or "")), item.cluster)
            for cell in workload.cells
            for item in cell.family.items
            if self.fault != "cells"
        ]
        features = pd.DataFrame(rows, columns=["family", "tag", "cluster"])
        return Pooled(features.assign(confirmation=features.cluster.isin(workload.confirmation)), [], [], [])

    def _conclude(self, *_):
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        return {"comparisons": [] if self.fault else [{}], "not_evaluated": []}
