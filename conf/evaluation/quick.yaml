# One repeat and fewer draws, for trying a study out
permutations: 1999
repeats: 1
