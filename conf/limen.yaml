# Hydra's primary config. The study file is merged over the groups, and the command line over both.
defaults:
  - _self_
  - decoding: greedy
  - features: default
  - evaluation: default
  - limen_study: current
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  output_subdir: null
  job:
    chdir: false
