"""Studies: their schema and composition, preregistration, running cells, and claims."""
