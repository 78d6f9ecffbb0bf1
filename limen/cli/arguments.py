"""The command line's grammar."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from limen._util.terminal import printable
from limen.version import __version__


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = make_parser()
    # argparse stops collecting overrides at the first flag among them; the rest arrive as leftovers.
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "overrides") or any(each.startswith("-") for each in rest)):
        parser.error(f"unrecognised arguments: {printable(' '.join(rest))}")
    if hasattr(arguments, "overrides"):
        arguments.overrides = [*arguments.overrides, *rest]
        if arguments.multirun:
            arguments.overrides.append("-m")
    return arguments


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="limen",
        description="Does a signal inside a language model, such as its hidden states' path or a probe, "
        "predict anything that the model's own confidence does not?",
        epilog="Start with: limen run demo",
    )
    parser.add_argument("--version", action="version", version=f"limen {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=handler)
        return added

    run = _with_study(command("run", "study:run", "run a study, and write its results and report"))
    run.add_argument("--allow-deviations", action="store_true", help="go on despite the lock, as exploratory")
    init = command("init", "catalogue:init", "write a small, commented study that runs as it is")
    init.add_argument("directory", type=Path, metavar="DIR", help="the folder for study.yaml")
    _sizing(
        _with_study(command("plan", "study:plan", "check a study, and show its cost and what it can settle"))
    )
    register = _with_study(command("register", "study:register", "freeze a study's plan in a lock"))
    _sizing(register)
    register.add_argument("--replace", action="store_true", help="supersede an earlier lock, which is kept")
    verify = command("verify", "verify:verify", "check a study against its lock, or recompute a run")
    _with_study(verify, "STUDY|RUN_DIR")
    report = command("report", "study:report", "render a run's report again from its saved results")
    report.add_argument("directory", type=Path, metavar="RUN_DIR", help="the folder of a finished run")
    _with_trust(report, "changes nothing: a report needs none of a study's code")
    _compare(command("compare", "compare:compare", "evaluate the columns of any table"))
    _calibrate(command("calibrate", "calibrate:calibrate", "simulate a run's error rate and power"))
    _detector(command("detector", "study:detector", "save a run's full predictor, for use on new rows"))
    _cache(command("cache", "cache:cache", "show, check or prune the trajectory cache"))
    listing = command("list", "catalogue:list_built_ins", "show what is built in")
    kinds = ["studies", "models", "families", "decoding", "features", "evaluation", "signals"]
    listing.add_argument("kind", nargs="?", choices=kinds, help="default: all")
    return parser


def _with_study(parser: ArgumentParser, metavar: str = "STUDY") -> ArgumentParser:
    parser.add_argument("study", metavar=metavar, help="a built-in name, or a path")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="such as evaluation.alpha=0.01"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep overrides such as seed=0,1,2")
    _with_trust(parser, "run whatever code the study or run names; read it first")
    return parser


def _sizing(parser: ArgumentParser) -> None:
    basis = parser.add_argument_group("what gain the items can settle").add_mutually_exclusive_group()
    basis.add_argument("--pilot", type=Path, metavar="RUN_DIR", help="judge by an earlier run of this study")
    basis.add_argument(
        "--accuracy", type=float, metavar="X", help="judge by the share of right answers, as 0.3"
    )


def _with_trust(parser: ArgumentParser, summary: str) -> None:
    parser.add_argument("--trust-code", action="store_true", help=summary)


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "tables",
        nargs="*",
        type=Path,
        metavar="TABLE",
        help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx; a log of lm-eval or Inspect; or a batch job's "
        "output. Several are compared one by one, with one corrected answer",
    )
    parser.add_argument("--outcome", required=True, metavar="C", help="the column to predict")
    listed: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    for name, summary in (
        ("baselines", "columns of ordinary confidence"),
        (
            "candidates",
            "the columns on trial; here and for baselines and controls, a pattern such as 'score_*' will do",
        ),
        ("controls", "length, position, family and the like"),
        ("text", "columns of free text, from each of which a baseline is fitted"),
        ("mass-mean", "columns of vectors to read along the difference of the classes' means"),
    ):
        parser.add_argument(f"--{name}", **listed, required=name == "baselines", metavar="C", help=summary)
    parser.add_argument(
        "--cluster", nargs="+", action="extend", metavar="C", help="rows that share a value stay together"
    )
    parser.add_argument(
        "--fitted",
        nargs="*",
        action="extend",
        metavar="C",
        help="candidates that were cross-validated on these rows; default: the attached scores",
    )
    parser.add_argument("--leave-out", metavar="C", help="hold out each of its values in turn")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--detector", type=Path, metavar="FILE", help="also save the full predictor")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="also write results.json and a report")
    parser.add_argument(
        "--where", **listed, metavar="C=VALUE", help="keep only such rows; also !=, <, <=, >, >="
    )
    parser.add_argument(
        "--label-values", **listed, metavar="WORD=N", help="the outcome's words, as pass=1 fail=0"
    )
    samples = parser.add_argument_group("several responses to each question")
    samples.add_argument(
        "--within", nargs="+", metavar="C", help="compare only the responses that share this column's value"
    )
    samples.add_argument("--answer", metavar="C", help="each response's answer, for a majority vote")
    rivals = parser.add_argument_group("several signals, head to head")
    rivals.add_argument(
        "--signal",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "C"),
        help="a signal and its columns",
    )
    rivals.add_argument("--each", action="store_true", help="each of --candidates is a signal of its own")
    many = parser.add_argument_group("many models or tasks")
    many.add_argument(
        "--along", metavar="C", help="a curve, with one comparison at each number, such as a step"
    )
    many.add_argument("--by", **listed, metavar="C", help="one comparison for each group")
    many.add_argument("--correction", choices=["holm", "bh"], help="over the groups; default: holm")
    many.add_argument(
        "--difficulty",
        metavar="C",
        help="the column of items; the other models' error rate becomes a baseline",
    )
    many.add_argument(
        "--model", metavar="C", help="the column of models; default: the TABLEs, or the one --by"
    )
    test = parser.add_argument_group("the test")
    test.add_argument("--alpha", type=float, metavar="X", help="the level of the test; default: 0.05")
    test.add_argument(
        "--min-gain", type=float, metavar="X", help="the smallest gain that matters; default: 0.01"
    )
    test.add_argument("--permutations", type=int, metavar="N", help="draws under no effect; default: 9999")
    test.add_argument("--folds", type=int, metavar="N", help="for the held-out check; default: 5")
    test.add_argument("--repeats", type=int, metavar="N", help="of the folds; default: 3")
    test.add_argument("--seed", type=int, metavar="N", help="for folds and draws; default: 0")
    test.add_argument("--transform", choices=["none", "log", "rank"], help="of a continuous outcome")
    joining = parser.add_argument_group("columns from another file")
    joining.add_argument(
        "--attach",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "FILE.npy"),
        help="a column of scores or vectors, matched by row order; a file for each TABLE",
    )
    joining.add_argument(
        "--join",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="for each TABLE, a table with a row for each of its rows",
    )
    joining.add_argument(
        "--on", nargs="+", metavar="C[=C]", help="what rows are matched by, as in item=doc_id; default: item"
    )
    logs = parser.add_argument_group("which of a log's scores to read, where it has several")
    for name in ("filter", "scorer", "metric"):
        logs.add_argument(f"--{name}", metavar="NAME", help=f"the {name} whose scores to read")
    logs.add_argument("--unanswered", choices=("leave_out", "wrong"), help="empty or cut-off responses")
    batch = parser.add_argument_group("the output of a batch job, whose outcome comes from --join")
    batch.add_argument("--requests", nargs="+", type=Path, metavar="FILE", help="each job's input file")
    batch.add_argument("--target", metavar="C", help="joined right answers; the grades are the column score")
    batch.add_argument("--grader", metavar="NAME", help="as in a study; default: exact")
    reading = parser.add_argument_group("reading the file, where it cannot be told")
    for name in ("format", "encoding", "delimiter", "decimal", "sheet", "records"):
        reading.add_argument(f"--{name}", help=f"as the key `{name}` of a family")
    reading.add_argument(
        "--header", nargs="+", metavar="LINE|NAME", help="the header's line, or column names"
    )


def _calibrate(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="RUN_DIR", help="the folder of a finished run")
    parser.add_argument("--runs", type=int, metavar="N", help="simulations for each rate")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="worker processes")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the simulations")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    _with_trust(parser, "import the learner that the run names; read it first")


def _detector(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="RUN_DIR", help="the folder of a finished run")
    parser.add_argument("file", type=Path, metavar="FILE", help="the JSON file to write")
    for name in ("hypothesis", "model", "variant", "read-at"):
        parser.add_argument(f"--{name}", metavar="NAME", help="needed where the run has several")


def _cache(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["size", "check", "prune"], default="size", help="default: size"
    )
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="default: $LIMEN_CACHE_DIR, or ~/.cache/limen"
    )
    prune = parser.add_argument_group("what prune removes; by default, damaged and stale partial files")
    prune.add_argument("--model", metavar="ID", help="only this model's files, sound ones too")
    prune.add_argument("--older-than", type=float, metavar="DAYS", help="only older files, sound ones too")
    prune.add_argument("--all", action="store_true", help="every file, unless a filter excludes it")
