# Ten repeats and more draws, for borderline results and large sweeps
permutations: 99999
repeats: 10
