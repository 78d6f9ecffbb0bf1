# The seven metrics, with the norms of a path's two ends among the baselines
endpoint_norms: true
