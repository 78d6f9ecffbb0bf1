# The seven metrics on trial, beside a probe that is known to work; about three minutes on a laptop
question: Does the shape of a token's path tell when the model guesses the next word right, beyond its confidence?
models: [smollm2-135m]
# A pilot on `running_text`, which shares no passage with these, asked for 270 passages.
families: [passages, cities]
# This shuffle runs the model a second time.
features: {token_input_shuffles: 0}
hypotheses:
  - name: seven_metrics
    statement: The seven metrics tell right guesses from wrong ones, beyond confidence.
    families: [passages]
  - name: known_positive_control
    role: secondary
    statement: A probe tells true statements from false ones, as Marks and Tegmark (2023) found.
    families: [cities]
    candidates: [probe]
