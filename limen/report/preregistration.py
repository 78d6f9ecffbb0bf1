"""The preregistration page: a lock in words, fit to post on a registry."""

import glob
import hashlib
import itertools
import re
from pathlib import Path
from typing import Any

from limen._util.storage import write_atomically
from limen.report.document import (
    Block,
    Bullets,
    Code,
    Heading,
    TableBlock,
    Text,
    printable_throughout,
    to_markdown,
)
from limen.report.methods import describe_decoding, describe_parts, saved_models
from limen.report.wording import CORRECTIONS, LIMITS, count, listing, short_percent
from limen.results.migrate.plans import has_sealed_page, unsealed
from limen.results.publishing import map_texts, public_name, published
from limen.results.types import ROLES, Lock, Settings, SplitSummary

_SEAL = re.compile(r"(.*)\n<!-- SHA-256 of the text above: (\w+) -->\n", re.DOTALL)


def write_preregistration(lock: Lock, study: Path) -> Path:
    """Beside the study, under the first name that holds nothing but an unedited page of LIMEN's."""
    page = _page(lock)
    for number in itertools.count(1):
        path = study.with_suffix(f".preregistration{f'-{number}' if number > 1 else ''}.md")
        if not path.exists() or _is_sealed(found := _read(path)) or found == unsealed(page):
            break
    write_atomically(path, page)
    return path


def edited_pages(lock: Lock, study: Path) -> list[Path]:
    """Those that give the lock's digest, and are not as LIMEN wrote them."""
    if not has_sealed_page(lock):
        return []
    paths = sorted(study.parent.glob(f"{glob.escape(study.stem)}.preregistration*.md"))
    return [path for path in paths if lock["digest"] in (text := _read(path)) and not _is_sealed(text)]


def _read(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _is_sealed(page: str) -> bool:
    parts = _SEAL.fullmatch(page)
    return parts is not None and hashlib.sha256(parts[1].encode()).hexdigest() == parts[2]


def _page(lock: Lock) -> str:
    """It ends in its own digest, by which any release can tell it from a page that was edited."""
    text = to_markdown(_blocks(printable_throughout(map_texts(public_name, published(lock)))))
    return f"{text}\n<!-- SHA-256 of the text above: {hashlib.sha256(text.encode()).hexdigest()} -->\n"


def _blocks(lock: Lock) -> list[Block]:
    plan = lock["plan"]
    variants = plan["variants"]
    first = next(iter(variants.values()))
    blocks: list[Block] = [
        Heading(1, f"Preregistration: {lock['study']}"),
        Text(first["question"], "lead"),
        Text(
            f"Registered on {lock['registered_at']} with LIMEN {lock['limen_version']}. The lock's "
            "SHA-256 digest:"
        ),
        Code(lock["digest"]),
    ]
    if lock["replaces"]:
        blocks.append(Text(f"It replaces the registration {lock['replaces']}.", "alert"))
    blocks += [Text(note, "alert") for note in lock["notes"]]
    for label, variant in variants.items():
        suffix = f" ({label})" if label else ""
        blocks += [
            Heading(2, f"Hypotheses{suffix}"),
            *_hypotheses(variant),
            Heading(2, f"Design{suffix}"),
            *_design(variant),
        ]
    blocks += [Heading(2, "Split"), Text(_split(plan["split"])), Heading(2, "Decision rules"), *_rules(lock)]
    if plan["code"]:
        blocks += [Heading(2, "Custom code"), TableBlock(["target", "digest"], list(plan["code"].items()))]
    if files := plan.get("files"):
        blocks += [Heading(2, "Frozen files"), TableBlock(["file", "digest"], list(files.items()))]
    return [
        *blocks,
        Heading(2, "Running and checking"),
        Code(lock["command"]),
        Text(
            "A run is confirmatory only if its plan, data, models and code match the lock. The lock is a "
            "local file: only a public timestamp of this page or its digest shows that it came before the "
            "results."
        ),
    ]


def _hypotheses(variant: Settings) -> list[Block]:
    blocks: list[Block] = []
    for name, each in variant["hypotheses"].items():
        transform = "" if each["transform"] == "none" else f", {each['transform']}-transformed"
        lines = [
            f"Outcome: {each['outcome']}{transform}, one row per {each['level']}, in "
            f"{listing(each['families'])}.",
            *(f"{role.capitalize()}: {listing(each[role])}." for role in ROLES),
            f"α = {each['alpha']:g}. Smallest gain of interest: {short_percent(each['min_gain'])} of the "
            "baseline loss.",
        ]
        if each["split"] == "leave_family_out":
            lines.append("Each family is held out in turn.")
        if within := each.get("within"):
            lines.append(f"Only the responses that share their {within} are compared with each other.")
        statement = (
            each["statement"] or "The candidates improve held-out prediction beyond baselines and controls."
        )
        blocks += [Heading(3, f"{name} ({each['role']})"), Text(statement), Bullets(lines)]
    return blocks


def _design(variant: Settings) -> list[Block]:
    features, evaluation = variant["features"], variant["evaluation"]
    models = [
        [name, each["model_type"], each["revision"], each["tokenizer_revision"]]
        for name, each in variant["models"].items()
    ]
    data = [
        [
            name,
            _source(variant["families"][name]),
            each["items"],
            each["clusters"],
            each["prompt_digest"][:12],
            each["data_digest"][:12],
        ]
        for name, each in variant["data"].items()
    ]
    lines = [
        f"Models run in {variant['dtype']}; "
        f"{describe_decoding(variant).replace('were', 'are').replace('was', 'is')}.",
        f"States: {features['location']}. Response summaries: {listing(features['summaries'])}, "
        f"over the tokens of the {features.get('span', 'response')}. "
        f"A sequence's first token is {'included' if features['include_first_token'] else 'left out'}.",
        *(each.replace(" were ", " are ") for each in describe_parts(variant)),
        f"Shuffled baselines: {count(features['layer_shuffles'], 'draw')} of layers, "
        f"{features['token_row_shuffles']} of token rows and "
        f"{features['token_input_shuffles']} of token input.",
        f"{evaluation['folds']} folds, {count(evaluation['repeats'], 'repeat')}, "
        f"{evaluation['permutations']:,} permutations, seed {evaluation['seed']}; "
        f"correction by {CORRECTIONS[evaluation['correction']]}.",
    ]
    lines += [
        f"{name} is not run: its states are saved files with the digest {digest}. The precision and location "
        "above are not checked for it, and it has no shuffle of token input."
        for name, digest in saved_models([variant]).items()
    ]
    return [
        TableBlock(["model", "architecture", "revision", "tokenizer"], models),
        TableBlock(["family", "source", "items", "clusters", "prompt digest", "data digest"], data),
        Bullets(lines),
    ]


def _source(family: dict[str, Any]) -> str:
    if family["url"]:
        return f"{family['url']} (sha256 {family['sha256']})"
    return (
        "built in" if family["builtin"] else family["dataset"]["id"] if family["dataset"] else "a local file"
    )


def _split(split: SplitSummary) -> str:
    if not split["confirmation_clusters"]:
        return "No items are reserved. Predictors are scored by cross-validation over whole clusters."
    return (
        f"A fixed hash of each cluster's name puts {split['exploration_clusters']:,} clusters in exploration "
        f"and {split['confirmation_clusters']:,} in confirmation (digest {split['digest'][:12]}). Predictors "
        "are fitted on the first and scored on the second."
    )


def _rules(lock: Lock) -> list[Block]:
    rules = [
        "useful: the p-value is at most α, the estimated gain reaches the smallest of interest, and the "
        "held-out gain is positive.",
        "negligible: the estimate's whole 95% interval lies below the smallest gain of interest.",
        "detectable: the p-value is at most α.",
        "inconclusive: none of these.",
    ]
    opening = (
        f"P-values are adjusted over the {count(lock['comparisons'], 'planned comparison')}, primary "
        "and secondary, any that fail included. Rows that lack a baseline or control are left out and "
        "counted. The gain is that of a predictor which adds the candidates' lines and squares, or a linear "
        "probe's score, and any further terms that the test finds. The verdict is the first that holds:"
    )
    return [Text(opening), Bullets(rules), Text(LIMITS)]
