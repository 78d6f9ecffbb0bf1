"""The report: the first screen, a section for each hypothesis, and what covers the whole run."""

from dataclasses import astuple

from limen.report.document import Block, Bullets, Code, Contents, Fold, Heading, TableBlock, Text
from limen.report.first_screen import bears_on, leading, summary_blocks
from limen.report.hypothesis import hypothesis_blocks
from limen.report.methods import methods_paragraph
from limen.report.sets import blocks_of_sets
from limen.report.wording import (
    LIMITS,
    MISSING,
    by_question,
    number,
    p_value,
)
from limen.results.comparison import (
    Planned,
    comparisons_of,
    sets_of,
)
from limen.results.lock import brief
from limen.results.types import GradedExample, Results, StudyResults
from limen.signals import Caveat


def report_blocks(results: Results) -> list[Block]:
    blocks: list[Block] = [
        Text(f"LIMEN report · {results['study']}", "note"),
        Heading(1, results["question"]),
        *summary_blocks(results),
        Contents(),
        Text(LIMITS, "note"),
    ]
    if results["kind"] == "study":
        blocks += _warnings(results)
    groups = by_question(comparisons_of(results))
    for place, group in enumerate(groups, 1):
        blocks += hypothesis_blocks(group, place, is_leading=group is leading(groups))
    if others := [each for each in sets_of(results) if not bears_on(each, leading(groups))]:
        blocks += [Heading(2, "Further curves and rankings"), *blocks_of_sets(others, "further")]
    if results["kind"] == "study":
        blocks += [*_replication(results), *_data(results)]
    return [*blocks, *_provenance(results)]


def _warnings(results: StudyResults) -> list[Block]:
    rows = [
        [each["field"], brief(each["registered"]), brief(each["now"])]
        for each in results["registration"]["deviations"]
    ]
    blocks: list[Block] = [Bullets(results["notes"])] if results["notes"] else []
    blocks += [TableBlock(["deviation", "registered", "in this run"], rows, (0, 1, 2))] if rows else []
    return [Heading(2, "Warnings"), *blocks] if blocks else []


def _replication(results: StudyResults) -> list[Block]:
    rows = [
        [
            Planned.from_dict(each).label,
            ", ".join(each["architectures"]),
            each["models_tried"],
            p_value(each["adjusted_p_value"]),
        ]
        for each in results["replications"]
        if each["p_value"] is not None
    ]
    note = (
        "The p-value is for a gain on at least two architectures, corrected for every model and "
        "hypothesis tried. "
        "It says nothing of the gain's size or of the shuffles; the claim grade does."
    )
    header = ["hypothesis", "architectures", "models tried", "adjusted p"]
    return [Heading(2, "Replication"), TableBlock(header, rows, (0, 1)), Text(note, "note")] if rows else []


def _data(results: StudyResults) -> list[Block]:
    return [Heading(2, "Data"), _cells(results), _metrics(results)]


def _cells(results: StudyResults) -> Fold:
    counts = ["responses", "tokens", "first tokens left out", "inputs truncated", "hit the token limit"]
    rows = {}
    for cell in results["cells"]:
        if cell["status"] == "failed":
            row = [cell["name"], "failed", *[MISSING] * (len(counts) + 1)]
        else:
            undefined = ", ".join(f"{name} {rows:,}" for name, rows in cell["non_finite"].items())
            row = [
                cell["name"],
                number(cell["outcome_mean"]),
                f"{cell['responses']:,}",
                f"{cell['tokens']:,}",
                f"{cell['first_tokens_left_out']:,}",
                f"{cell['truncated_prompts']:,}",
                f"{cell['hit_token_limit']:,}",
                undefined or "0",
            ]
        rows[tuple(row)] = row
    header = ["model / family", "mean outcome", *counts, "non-finite values"]
    sources = [
        f"{name}: " + ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in source.items() if value)
        for name, source in results["sources"].items()
    ]
    table = TableBlock(header, list(rows.values()), (0, len(header) - 1))
    return Fold("Counts for each model and family", [table, Bullets(sources)])


def _metrics(results: StudyResults) -> Fold:
    caveats = [Caveat(**each) for each in results["caveats"]]
    table = TableBlock(["signal", "describes", "is no evidence of"], list(map(astuple, caveats)), (1, 2))
    note = "A trajectory runs through the layers: not through time, nor from token to token."
    if any(each.label.startswith("time_") for each in caveats):
        note += " The signals named time_… are of another path, through time at one layer."
    has_paths = any(each.reads_layer_order for each in comparisons_of(results))
    return Fold("What the signals describe", [*[Text(note, "note")] * has_paths, table])


def _provenance(results: Results) -> list[Block]:
    record = results["provenance"]
    packages = ", ".join(f"{name} {version}" for name, version in record["packages"].items() if version)
    rows = [
        ["finished", record["finished_at"]],
        [
            "software",
            f"LIMEN {record['limen']}, Python {record['python']} on {record['platform']}; {packages}",
        ],
    ]
    if git := record["git"]:
        rows.append(["git", f"{git['commit']} with uncommitted changes" if git["dirty"] else git["commit"]])
    if results["kind"] == "study":
        rows += _study_provenance(results)
    rows.append(["results digest", results["digest"]])
    blocks: list[Block] = [TableBlock(["item", "value"], rows, (0, 1))]
    if results["kind"] == "study":
        blocks += [Text("To reproduce it, from the study's folder:"), Code(results["provenance"]["command"])]
    methods = Fold("A methods paragraph", [Text(methods_paragraph(results))])
    return [Heading(2, "Methods and provenance"), methods, Fold("Versions, digests and command", blocks)]


def _study_provenance(results: StudyResults) -> list[list[str]]:
    rows = [
        [
            each["name"],
            f"{each['model_type']}; model {each['revision']}; tokenizer {each['tokenizer_revision']}",
        ]
        for each in results["models"]
    ]
    if done := [cell for cell in results["cells"] if cell["status"] == "complete"]:
        devices = {
            f"{device} {precision}"
            for cell in done
            for device in cell["devices"]
            for precision in cell["precisions"]
        }
        rows.append(["device and dtype", ", ".join(sorted(devices))])
    status = results["registration"]
    if status["lock_digest"]:
        rows.append(["lock", f"{status['lock_digest']}, registered {status['registered_at']}"])
        rows.append(["openings of the split by this plan", str(status["openings"])])
    return rows


def examples(graded: list[GradedExample]) -> list[Block]:
    blocks: list[Block] = []
    for model in dict.fromkeys(each["model"] for each in graded):
        rows = [
            [
                each["family"],
                each["prompt"],
                each["response"],
                " / ".join(each["expected"]),
                number(each["score"], "g"),
            ]
            for each in graded
            if each["model"] == model
        ]
        blocks += [
            Heading(2, model),
            TableBlock(["family", "prompt", "response", "accepted", "score"], rows, (1, 2, 3)),
        ]
    note = (
        "This page quotes your data, so leave it out of what you share. It has high and low scores in equal "
        "numbers, without their few-shot examples. With report.examples=0 it is not written."
    )
    return [Heading(1, "Graded examples"), Text(note, "note"), *blocks]
