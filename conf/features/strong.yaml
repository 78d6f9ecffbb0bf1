# The seven metrics, against every stronger baseline that applies; `limen plan` shows the cost
strong_baselines: true
