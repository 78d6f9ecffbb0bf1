"""Small logs in the layout of Inspect 0.3.298."""

import json


def output(content, stop_reason="stop", id="reply", usage=None, **choice):
    message = {"id": id, "role": "assistant", "content": content}
    return {"choices": [{"message": message, "stop_reason": stop_reason, **choice}], "usage": usage or {}}


def sample(number, response=None, score=None, **keys):
    """A sum, which is answered rightly if `number` is even."""
    question = f"What is {number} plus 1?"
    reply = keys.pop("output", None) or output(response or str(number + 1 + number % 2))
    return {
        "id": number,
        "epoch": 1,
        "input": question,
        "target": str(number + 1),
        "messages": [{"role": "user", "content": question}, reply["choices"][0]["message"]],
        "output": reply,
        "scores": {"match": {"value": score or "CI"[number % 2]}},
        **keys,
    }


def call(prompt, reply, **keys):
    return {"event": "model", "input": [{"role": "user", "content": prompt}], "output": reply, **keys}


def write_log(path, samples, model="openai/m", steps=(), **config):
    plan = {"steps": list(steps), "config": config}
    path.write_text(
        json.dumps({"status": "success", "eval": {"model": model}, "plan": plan, "samples": samples})
    )
    return path
