# True and false statements (Marks & Tegmark 2023), as collected by Bürger et al. 2024.
# Statements about the same first number are one cluster.
path: true_false/larger_than.csv
response: statement
label: label
cluster: n1
columns: abs_diff
