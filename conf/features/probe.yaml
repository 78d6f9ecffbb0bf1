# The seven metrics, and a linear probe on full states to compare them with
probe: true
