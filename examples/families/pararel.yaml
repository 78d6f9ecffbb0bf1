# ParaRel (Elazar et al. 2021): generated facts, with each relation's paraphrases as templates.
# For another relation, change P36 in both paths.
name: pararel_capital
path: pararel/facts/P36.jsonl
templates:
  path: pararel/patterns/P36.jsonl
  slots: {"[X]": sub_label, "[Y]": obj_label}
answer: obj_label
grader: prefix
cluster: sub_label
shots: 4
max_new_tokens: 6
