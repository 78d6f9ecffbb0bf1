# Five folds, three repeats, Holm's correction
alpha: 0.05
min_gain: 0.01
permutations: 9999
folds: 5
repeats: 3
correction: holm
