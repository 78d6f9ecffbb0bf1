"""Files as OpenAI's and vLLM's batch jobs write them."""

import json

import numpy as np


def write_lines(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def request(custom_id, text, chat=True, **settings):
    body = {"messages": [{"role": "user", "content": text}]} if chat else {"prompt": text}
    url = "/v1/chat/completions" if chat else "/v1/completions"
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "m", **body, **settings}}


def result(custom_id, *choices, **body):
    body = {"model": "m", "choices": [{"index": n, **each} for n, each in enumerate(choices)], **body}
    return {"id": "r", "custom_id": custom_id, "response": {"status_code": 200, "body": body}, "error": None}


def listed(row, token, k, server, chat):
    """Both list the k likeliest. vLLM begins with the sampled token, and in chat counts it among the k."""
    top = np.argsort(-row)[:k].tolist()
    ids = list(dict.fromkeys([token, *top] if server == "vllm" else [*top, token]))
    return {f"t{each}": float(row[each]) for each in (ids[:k] if chat else ids)}


def choice(text, rows=(), tokens=(), k=5, server="openai", chat=True, pieces=None, **keys):
    """`rows` are whole distributions of log-probabilities, from which `tokens` were drawn."""
    pieces = pieces or [f"t{token}" for token in tokens]
    own = [float(row[token]) for row, token in zip(rows, tokens, strict=True)]
    tops = [listed(row, int(token), k, server, chat) for row, token in zip(rows, tokens, strict=True)]
    if chat:
        content = [
            {
                "token": piece,
                "logprob": value,
                "top_logprobs": [{"token": t, "logprob": v} for t, v in top.items()],
            }
            for piece, value, top in zip(pieces, own, tops, strict=True)
        ]
        found = {"message": {"role": "assistant", "content": text}, "logprobs": {"content": content}}
    else:
        found = {"text": text, "logprobs": {"tokens": pieces, "token_logprobs": own, "top_logprobs": tops}}
    return found | {"finish_reason": "stop", **keys}
