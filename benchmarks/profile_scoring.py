"""Where the time goes when scoring running text: `python -m benchmarks.profile_scoring`."""

from functools import partial

from torch.profiler import profile

from benchmarks.extraction import PASSAGE_WORDS, PASSAGES
from benchmarks.extraction_workloads import MODELS, extract_to_empty_cache, passages, seconds

if __name__ == "__main__":
    texts = passages(PASSAGES, PASSAGE_WORDS)
    for model in MODELS:
        score = partial(extract_to_empty_cache, model, [""] * len(texts), responses=texts)
        score()
        with profile() as recorded:
            took = seconds(score)[0]
        shares = {event.key: event.self_cpu_time_total / 1e6 / took for event in recorded.key_averages()}
        shares["outside torch's operators"] = 1 - sum(shares.values())
        largest = sorted(shares, key=shares.__getitem__, reverse=True)[:10]
        print(f"{model}, {took:.1f} s:", ", ".join(f"{name} {shares[name]:.0%}" for name in largest))
