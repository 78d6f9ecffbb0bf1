"""A run is confirmatory exactly when its plan was locked before any result on its reserved rows was shown.

The oracle reads no lock or ledger. It knows what the researcher typed, and which rows the outputs show.
LIMEN_TEST_EPISODES sets the number of random histories that `make validate` tries.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

from limen.errors import DeviationError
from limen.study.prereg.registration import register
from limen.study.prereg.status import prepare
from tests.study.quick_runs import Lab

EPISODES, STORIES_EACH = int(os.environ.get("LIMEN_TEST_EPISODES", 27)), 3
PLAN = {
    "topic": ["birds", "moons"],
    "part": [0, 1],
    "prompt": ["{q}", "Q: {q}", "On {subject}:"],
    "cluster": ["id", "subject", "q"],
    "fraction": [0.5, 0.3, None],
    "seed": [0, 7],
}
NO_PART_OF_THE_PLAN = {"copy": ["first.csv", "edited.jsonl"], "ledger": [None, "lab/l.jsonl", "other.jsonl"]}
# Between two runs of a study. Wholly random steps would seldom end in a run that matches its lock.
STORIES = [
    "register",
    "edit register",
    "explore edit replace",
    "replace explore",
    "replace override",
    "replace deviate replace",
    "replace fail edit replace",
    "fail replace",
    "replace edit replace",
]


def write_data(folder):
    """Two unrelated tables with the same ids, subjects and labels, and an edited copy of each."""
    folder.mkdir()
    for topic in PLAN["topic"]:
        rows = pd.DataFrame(
            {"id": i, "part": i % 2, "subject": f"s{i // 3}", "label": i // 2 % 2}
            | {"q": f"What of {topic} {i}?", "said": f"It is #{topic}{i}."}
            for i in range(48)
        )
        rows.to_csv(folder / f"{topic}-first.csv", index=False)
        edited = rows.iloc[::-1, ::-1].assign(remark="checked")
        edited.to_json(folder / f"{topic}-edited.jsonl", orient="records", lines=True)


class Oracle:
    def __init__(self):
        self.shown = set()
        self.locks = {}  # by study: its plan, and what had been shown when it was locked
        self.vindicated = set()  # plans that had a confirmatory run, which can always be repeated

    def lock(self, study, plan):
        if study not in self.locks or self.locks[study][0] != plan:
            self.locks[study] = plan, set(self.shown)

    def is_confirmatory(self, study, plan, reserved):
        locked, shown_then = self.locks.get(study, (None, None))
        if locked == plan and not shown_then & reserved:
            self.vindicated.add(plan)
        return locked == plan and plan in self.vindicated


class Researcher:
    def __init__(self, lab, seed):
        self.lab, self.random, self.oracle, self.log = lab, random.Random(seed), Oracle(), []
        self.root, self.has_folders = lab.folder, seed % 2 == 1  # one for each study, beside the data
        self.files = {name: self.draw() | {"fraction": 0.5} for name in ("one", "two")}

    def draw(self):
        return {key: self.random.choice(values) for key, values in (PLAN | NO_PART_OF_THE_PLAN).items()}

    def changed(self, settings):
        """In one part of the plan, and perhaps in what is none."""
        key, other = self.random.choice(list(PLAN)), self.random.choice(list(NO_PART_OF_THE_PLAN))
        value = self.random.choice([each for each in PLAN[key] if each != settings[key]])
        return settings | {key: value, other: self.draw()[other]}

    def arguments(self, study, settings):
        self.lab.folder = self.root / study if self.has_folders else self.root
        self.lab.folder.mkdir(exist_ok=True)
        path = os.path.relpath(self.root / f"{settings['topic']}-{settings['copy']}", self.lab.folder)
        family = {"path": path, "where": {"part": settings["part"]}}
        family |= {"response": "said", "label": "label"} | {k: settings[k] for k in ("prompt", "cluster")}
        keys = {key: settings[key] for key in ("fraction", "ledger")}
        return {"family": family, "name": study, "evaluation": {"seed": settings["seed"]}, **keys}

    def follow(self, story):
        study = self.random.choice(list(self.files))
        return [self.step(action, study) for action in (*story.split(), "run")]

    def step(self, action, study):
        settings = self.files[study]
        if action in ("edit", "deviate", "override"):
            settings = self.changed(settings)
        if action == "explore":
            study, settings = "scratch", settings | {"fraction": self.random.choice(PLAN["fraction"])}
        elif action != "override":  # the change stays in the file
            self.files[study] = settings
        self.log.append((action, study, settings))
        plan = tuple(settings[key] for key in PLAN)
        if action in ("register", "replace") and settings["fraction"]:
            with suppress(DeviationError):
                prepared = prepare(self.lab.sweep(**self.arguments(study, settings)))
                register(prepared, replace_lock=action == "replace")
            if action == "replace" or study not in self.oracle.locks:
                self.oracle.lock(study, plan)
        elif action in ("run", "deviate", "override", "explore", "fail"):
            return self.run(study, settings, plan, fails=action == "fail")
        return None

    def run(self, study, settings, plan, fails):
        self.lab.fault = self.random.choice(["cells", "evaluation", "interrupt"]) if fails else None
        self.log.append(self.lab.fault)
        output, status = self.root / f"out-{len(self.log)}", None
        with suppress(KeyboardInterrupt):
            status = self.lab.registration(**self.arguments(study, settings), output_dir=output)["status"]
        for path in output.glob("*features*"):
            rows = pd.read_parquet(path)
            self.oracle.shown |= set(rows.tag)
        if fails:
            return None
        expected = self.oracle.is_confirmatory(study, plan, set(rows.tag[rows.confirmation]))
        assert (status == "confirmatory") == expected, "\n".join(map(str, self.log))
        matches_lock = self.oracle.locks.get(study, (None,))[0] == plan
        return "confirmatory" if expected else "prior exposure" if matches_lock else "other"


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
@pytest.mark.parametrize("episodes", [len(STORIES), pytest.param(EPISODES, marks=pytest.mark.validate)])
def test_a_run_is_confirmatory_exactly_when_locked_before_its_rows_were_shown(
    tmp_path, model_folders, monkeypatch, episodes
):
    outcomes = Counter()
    for seed in range(episodes):
        write_data(tmp_path / str(seed))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"user-{seed}"))
        researcher = Researcher(Lab(tmp_path / str(seed), model_folders["gpt2"], monkeypatch), seed)
        # Each story gets its turn to come first, while nothing has been seen.
        for story in (STORIES[seed % len(STORIES)], *researcher.random.choices(STORIES, k=STORIES_EACH - 1)):
            outcomes.update(researcher.follow(story))
    assert min(outcomes["confirmatory"], outcomes["prior exposure"]) >= episodes / 2
