"""The report's section on one comparison. Sections without data are skipped."""

from typing import Any

from limen.display import figures, formats
from limen.display.document import Block, Bullets, Figure, Heading, TableBlock, Text
from limen.report import sentences
from limen.report.main_table import question_label, score_name

Result = dict[str, Any]
_RUNGS = {
    "controls": "controls",
    "controls+candidates": "controls + metrics",
    "controls+baselines": "controls + baselines",
    "all": "all three",
}
_SCORES = {
    "log_loss": "log loss",
    "brier": "Brier score",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
    "prediction_rejection_ratio": "prediction-rejection ratio",
    "squared_error": "squared error",
    "r2": "R²",
    "mae": "mean absolute error",
}


def comparison_blocks(result: Result, number: int) -> list[Block]:
    title = " · ".join(filter(None, [result["model"], question_label(result)]))
    blocks: list[Block] = [Heading(2, f"{number}. {title}: {result['verdict']}")]
    if result.get("statement"):
        blocks.append(Text(f"Hypothesis: {result['statement']}"))
    blocks.append(Text(sentences.verdict(result)))
    for part in (_claim, _ladder, _steps, _tests, _shuffles, _breakdowns, _quality, _profiles, _data):
        blocks += part(result, str(number))
    return blocks


def _claim(result: Result, _: str) -> list[Block]:
    if not (claim := result.get("claim")):
        return []
    blocks: list[Block] = [Heading(3, f"Claim grade: {claim['grade']}"), Text(claim["wording"])]
    if claim["next_grade"]:
        blocks += [Text(f"For the next grade, “{claim['next_grade']}”:"), Bullets(claim["missing"])]
    rows = [
        [_status(control), f"{number}. {control['name']}", control["evidence"]]
        for number, control in enumerate(claim["controls"], 1)
    ]
    return [*blocks, TableBlock(["status", "control", "evidence"], rows, (1, 2))]


def _status(control: Result) -> str:
    if control["met"]:
        return "✓ stated" if control.get("basis") == "stated" else "✓ met"
    return "✗ not run" if control.get("basis") == "not run" else "✗ missing"


def _ladder(result: Result, prefix: str) -> list[Block]:
    if not (rungs := result.get("ladder")):
        return []
    key, score = score_name(result)
    explained = result["explained"]
    story = f"Over controls alone, the metrics gain {formats.gain(explained['apparent_gain'])}. "
    story += f"With confidence in the baseline, they gain {formats.gain(explained['after_baselines'])}"
    if explained["after_identity"] is not None:
        story += f", and with token or answer identity too, {formats.gain(explained['after_identity'])}"
    shares = {"Confidence": explained["share_confidence"], "Identity": explained["share_identity"]}
    verdicts = [
        f"{name} explains {min(share, 1):.0%} of the apparent gain."
        if share > 0
        else f"{name} explains none of it."
        for name, share in shares.items()
        if share is not None
    ]
    names = [_RUNGS[rung["name"]] for rung in rungs]
    svg = figures.ladder(
        names, [rung[key] for rung in rungs], f"held-out {score}", 0.5 if key == "auroc" else 0
    )
    losses = ", ".join(formats.number(rung["loss"], ".4g") for rung in rungs)
    caption = (
        "Four predictors on the same folds. Here the controls include any for identity. Losses, from the "
        f"top: {losses}."
    )
    return [
        Heading(3, "How much confidence explains"),
        Text(" ".join([f"{story}.", *(verdicts or ["There is no clear apparent gain to explain."])])),
        [Figure(f"{prefix}-ladder", caption, svg)],
    ]


def _steps(result: Result, _: str) -> list[Block]:
    if not (steps := result.get("steps")):
        return []
    key, score = score_name(result)
    rows = [
        [
            "nothing" if step["name"] == "alone" else f"+ {step['name'].replace('_', ' ')}",
            *(formats.number(step[side][key], ".3f") for side in ("baseline", "full")),
            formats.gain(step["gain"], step["interval"]),
        ]
        for step in steps
    ]
    header = [
        "the baseline predictor knows",
        f"its {score}",
        "with the candidates",
        "held-out gain [95% interval]",
    ]
    return [
        Text("Each row adds to the one above, and shows what the candidates still gain."),
        TableBlock(header, rows),
    ]


def _tests(result: Result, prefix: str) -> list[Block]:
    plots = [
        Figure(
            f"{prefix}-null-{name}",
            f"{title}: p = {formats.p_value(result[key])}, adjusted "
            f"{formats.p_value(result[f'adjusted_{key}'])}.",
            figures.null_distribution(result["nulls"][name], unit),
        )
        for name, key, title, unit in (
            ("conditional", "p_value", "Conditional test (approximate)", "score statistic"),
            ("held_out", "held_out_p_value", "Held-out loss swap (two-sided)", "gain"),
        )
    ]
    checks = []
    if misfit := result["misfit"]:
        checks.append(
            "When the baseline predictor is also told what baselines and controls predict of the candidates, "
            f"the held-out gain is {formats.gain(misfit['gain'])}."
        )
    if robust := result.get("robustness"):
        checks.append(
            f"With another learner ({robust['learner']}), the gain is "
            f"{formats.gain(robust['gain'], robust['interval'])}, "
            f"unadjusted p = {formats.p_value(robust['held_out_p_value'])}."
        )
    if probe := result.get("probe"):
        checks.append(
            "For comparison, a linear probe on full states gains "
            f"{formats.gain(probe['gain'], probe['interval'])}."
        )
    return [Heading(3, "Permutation tests"), plots, *([Bullets(checks)] if checks else [])]


def _shuffles(result: Result, prefix: str) -> list[Block]:
    if not (shuffles := result.get("shuffles")):
        return []
    rows = [
        [
            name.replace("_", " "),
            each["status"],
            each["draws"],
            formats.gain(each["gain"]),
            formats.gain(each["difference"], each["interval"]),
        ]
        for name, each in shuffles.items()
    ]
    return [
        Heading(3, "Against the shuffled baselines"),
        Text(
            f"Unshuffled, the gain is {formats.gain(result['gain'])}. It beats a shuffle when its "
            "lead's interval lies above zero."
        ),
        TableBlock(["shuffled", "status", "draws", "gain when shuffled", "lead over it"], rows),
    ]


def _breakdowns(result: Result, prefix: str) -> list[Block]:
    def plot(name: str, caption: str, gains: dict[str, Result]) -> Figure:
        values, intervals = ([each[key] for each in gains.values()] for key in ("gain", "interval"))
        return Figure(
            f"{prefix}-{name}", caption, figures.forest(list(gains), values, intervals, "held-out gain")
        )

    plots = []
    if len(metrics := result.get("per_metric", [])) > 1:
        plots += [
            plot(key.replace("_", "-"), caption, {each["name"]: each[key] for each in metrics})
            for key, caption in (
                ("alone", "Each metric added alone."),
                ("left_out", "What each adds to all the others."),
            )
        ]
    for name, levels in result.get("groups", {}).items():
        if len(levels) > 1:
            gains = {f"{each['level']} (n = {each['n_rows']:,})": each for each in levels}
            plots.append(plot(name, f"The gain within each {name}.", gains))
    caution = (
        "These describe the result and are not corrected for multiplicity. Confirm any that stands out "
        "on new items."
    )
    return [Heading(3, "By metric, family and seed"), Text(caution, "note"), plots] if plots else []


def _quality(result: Result, prefix: str) -> list[Block]:
    rows = [
        [
            _SCORES.get(name, name),
            *(formats.number(each[side], ".4g") for side in ("baseline", "full")),
            formats.gain(each["difference"], each["interval"]),
        ]
        for name, each in result["scores"].items()
    ]
    blocks: list[Block] = [
        Heading(3, "Held-out prediction"),
        TableBlock(["score", "baseline", "full", "full − baseline [95% interval]"], rows),
    ]
    if curves := result["curves"]:
        roc = figures.curves(curves["roc"], "false-positive rate", "true-positive rate")
        calibration = figures.curves(curves["calibration"], "predicted probability", "observed rate", "o")
        blocks.append(
            [
                Figure(f"{prefix}-roc", "ROC curves.", roc),
                Figure(f"{prefix}-calibration", "Calibration.", calibration),
            ]
        )
    return blocks


def _profiles(result: Result, prefix: str) -> list[Block]:
    axes = {"speed": ("block", "step length"), "angle": ("after block", "turn, radians")}
    plots = [
        Figure(
            f"{prefix}-{kind}",
            f"Median {kind}, with quartiles.",
            figures.profile(sides, *axes[kind], kind == "speed"),
        )
        for kind, sides in result.get("layer_profiles", {}).items()
    ]
    caution = (
        "Nothing is controlled here: a gap between the lines may be confidence, length, family or "
        "token identity."
    )
    return [Heading(3, "Speed and angle by layer"), Text(caution, "note"), plots] if plots else []


def _data(result: Result, _: str) -> list[Block]:
    left_out = [f"{rows:,} ({reason})" for reason, rows in result["excluded"].items() if rows]
    lines = [
        f"{formats.count(result['n_rows'], 'row')} in {formats.count(result['n_clusters'], 'cluster')} "
        "were scored. "
        f"Rows left out: {formats.listing(left_out)}.",
        *(
            f"{role.capitalize()}: {formats.listing(result[role])}."
            for role in ("candidates", "baselines", "controls")
        ),
        *result["notes"],
    ]
    return [Heading(3, "Rows, columns and repairs"), Bullets(lines)]
