"""`limen calibrate`."""

from argparse import Namespace
from dataclasses import replace

from limen import calibration
from limen._util.plugins import looking_at
from limen._util.storage import to_json
from limen._util.terminal import show
from limen.cli.study import show_skipped
from limen.errors import ConfigError
from limen.results.run import read_features, read_study_results
from limen.study.design.analysis import Analysis, analysis_key

# By default, as many runs as take about a minute. A run costs as much as its rows and so many more.
ROWS_IN_ALL, FIXED_COST = 400_000, 1500
FEWEST_RUNS, MOST_RUNS = 20, 200


def calibrate(arguments: Namespace) -> None:
    with looking_at(arguments.directory, arguments.trust_code) as permission:
        _calibrate_run(arguments)
    show_skipped(permission.skipped, "no size depends on it", aside=arguments.json)


def _calibrate_run(arguments: Namespace) -> None:
    results, features = read_study_results(arguments.directory), read_features(arguments.directory)
    evaluated = set(map(analysis_key, results["comparisons"]))
    runs, records = arguments.runs, []
    if runs is None:
        work = sum(each["n_rows"] + FIXED_COST for each in results["comparisons"])
        runs = min(max(ROWS_IN_ALL // max(work, 1), FEWEST_RUNS), MOST_RUNS)
    for analysis in map(Analysis.from_dict, results["analyses"]):
        if analysis.key not in evaluated:
            continue
        rows, predictors = analysis.rows(features), analysis.predictors()
        # The strictest step of the correction, so that the sizes hold for the study and not one test.
        alpha = analysis.options["alpha"] / len(results["analyses"])
        predictors["options"] = replace(predictors["options"], alpha=alpha, seed=arguments.seed)
        record = calibration.calibrate_table(
            rows[rows["confirmation"]] if analysis.confirmation else rows,
            **predictors,
            runs=runs,
            jobs=arguments.jobs,
            progress=True,
        )
        record |= {} if analysis.read_at is None else {"read_at": analysis.read_at}
        records.append(
            {"hypothesis": analysis.hypothesis, "model": analysis.model, "variant": analysis.variant} | record
        )
        if not arguments.json:
            show(f"\n{analysis.name}\n{calibration.format_table_calibration(record)}")
    if not records:
        raise ConfigError(f"The run in {arguments.directory} has no evaluated comparison to calibrate.")
    if arguments.json:
        show(to_json(records))
