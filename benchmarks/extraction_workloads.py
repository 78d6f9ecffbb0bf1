"""The work that the extraction benchmarks time, and the means to measure it. Its texts need no download."""

import itertools
import json
import random
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import limen

ROOT = Path(__file__).resolve().parents[1]
MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")

_SHOTS = (
    "Q: What is the capital of France?\nA: Paris\n\n"
    "Q: Which planet is closest to the Sun?\nA: Mercury\n\n"
    "Q: Who wrote the play Hamlet?\nA: William Shakespeare\n\n"
    "Q: What is the largest ocean on Earth?\nA: The Pacific\n\n"
)
_QUESTIONS = (
    "What is the capital of {}?",
    "Which language do most people in {} speak?",
    "{} is on which continent?",
    "Name the longest river in {}.",
    "In {}, what is the currency called?",
    "How many people live in {} today?",
    "Who first drew a map of {}?",
    "When did {} adopt its flag?",
)
_COUNTRIES = (
    "Argentina, Australia, Austria, Belgium, Brazil, Canada, Chile, China, Colombia, Denmark, Egypt, "
    "Ethiopia, Finland, Germany, Ghana, Greece, Hungary, India, Indonesia, Ireland, Italy, Japan, Kenya, "
    "Mexico, Morocco, Nepal, New Zealand, Nigeria, Norway, Peru, Poland, Portugal, South Korea, Spain, "
    "Sweden, Thailand, Turkey, Uganda, Vietnam, Zambia"
)


def four_shot_prompts(count: int) -> list[str]:
    """Distinct questions after the same four examples."""
    pairs = list(itertools.product(_QUESTIONS, _COUNTRIES.split(", ")))
    chosen = random.Random(0).sample(pairs, count)
    return [f"{_SHOTS}Q: {question.format(country)}\nA:" for question, country in chosen]


def passages(count: int, words: int) -> list[str]:
    """Distinct stretches of English from the reference manual that ships with Python."""
    prose = re.findall(r"\b[A-Za-z]+\b[,.]?", " ".join(topics[name] for name in sorted(topics)))
    stretches = (" ".join(prose[start : start + words]) for start in range(0, len(prose) - words, words))
    return random.Random(0).sample(list(dict.fromkeys(stretches)), count)


def extract_to_empty_cache(model: str, prompts: list[str], **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return limen.extract(model, prompts, cache_dir=folder, **options).to_frame()


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """How long `work` took, and what it returned."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage starts from the parent process's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def ask(python: str, module: str, request: dict[str, Any]) -> Any:
    """Run a benchmark module in a process of its own. The last line that it prints is its answer."""
    command = [python, "-m", f"benchmarks.{module}"]
    done = subprocess.run(command, input=json.dumps(request), cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{module} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])
