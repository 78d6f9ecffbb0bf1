# Arithmetic: small sums, and the next term of a number sequence.
builtin: arithmetic
limit: 160
