"""A study's settings as a plan states them, so that a key added to the schema voids no lock.

A plan always spells out the keys of the first release. Any later key appears only when it is not at its
default. That default must therefore do what LIMEN did before the key existed, and must never change.
"""

from typing import Any

from pydantic import BaseModel

from limen.study.config.schema import RUNTIME_KEYS, Study

_FILE_KEYS = "path url sha256 format encoding delimiter header sheet records decimal"
# By section. Never add to this: it would change the digest of every plan.
_FIRST_KEYS = {
    "": "question models families seeds hypotheses confirmation decoding features evaluation dtype truncate",
    "models": "id name revision tokenizer tokenizer_revision trust_remote_code",
    "families": f"{_FILE_KEYS} name kind builtin dataset prompt templates paraphrases instruction shots "
    "shot_separator chat replace normalise_text answer answer_pattern list_separator grader stop "
    "max_new_tokens closed choices answer_format lettered length_normalised response label label_values "
    "good bad text passages where exclude cluster cluster_pattern columns per_cluster limit",
    "families.templates": f"{_FILE_KEYS} column slots",
    "families.dataset": "id config split revision",
    "families.grader": "method pattern tolerance number",
    "families.passages": "max_characters min_characters split title_pattern skip_pattern",
    "hypotheses": "name statement role families outcome transform candidates baselines controls split "
    "alpha min_gain",
    "confirmation": "fraction",
    "decoding": "temperature top_k top_p max_new_tokens",
    "features": "sets windows custom summaries endpoint_norms keep_states location "
    "include_first_token layer_shuffles token_row_shuffles token_input_shuffles",
    "features.custom": "name path",
    "evaluation": "alpha min_gain permutations folds repeats seed correction learner",
}


def stated_settings(study: Study) -> dict[str, Any]:
    settings = study.model_dump(mode="json", by_alias=True, exclude=set(RUNTIME_KEYS))
    _drop_later_defaults(study, settings, ())
    return settings


def _drop_later_defaults(section: Any, dumped: Any, path: tuple[str, ...]) -> None:
    if isinstance(section, tuple):
        for entry, dumped_entry in zip(section, dumped, strict=True):
            _drop_later_defaults(entry, dumped_entry, path)
    elif isinstance(section, BaseModel):
        first_keys = _FIRST_KEYS.get(".".join(path), "").split()
        for name, field in type(section).model_fields.items():
            key, value = field.alias or name, getattr(section, name)
            if key not in first_keys and value == field.get_default(call_default_factory=True):
                dumped.pop(key, None)
            elif key in dumped:
                _drop_later_defaults(value, dumped[key], (*path, key))
