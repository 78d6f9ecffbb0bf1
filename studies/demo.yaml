# The seven metrics on trial, beside a probe that is known to work; about two minutes on two cores
question: Does the shape of a token's path tell when the model guesses the next word right, beyond its confidence?
models: [smollm2-135m]
# The size was fixed before the run, by an earlier one: 280 of these passages left the gain unsettled, and
# asked for about 420. There are 500.
families: [passages, cities]
# For speed: the token-input shuffle would run the model a second time. No verdict rests on a shuffle.
features: {token_input_shuffles: 0, layer_shuffles: 2, token_row_shuffles: 1}
hypotheses:
  - name: seven_metrics
    statement: The seven metrics tell right guesses from wrong ones, beyond confidence.
    families: [passages]
  - name: known_positive_control
    role: secondary
    statement: A probe tells true statements from false ones, as Marks and Tegmark (2023) found.
    families: [cities]
    candidates: [probe]
