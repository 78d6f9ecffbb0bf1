# A task for lm-eval that needs no download. Run it from the checkout: see docs/guides/log.md.
task: opposites
dataset_path: csv
dataset_kwargs: {data_files: {test: examples/tutorial/opposites.csv}}
test_split: test
output_type: generate_until
description: "The opposite of expert is novice\nThe opposite of ancestor is descendant\n"
doc_to_text: "The opposite of {{word}} is"
doc_to_target: opposite
generation_kwargs: {until: ["\n"], max_gen_toks: 3, do_sample: false}
filter_list:
  - name: first-word
    filter: [{function: regex, regex_pattern: "(\\w+)"}, {function: take_first}]
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
