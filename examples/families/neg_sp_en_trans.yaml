# True and false statements (Marks & Tegmark 2023), as collected by Bürger et al. 2024.
# The Spanish word has no column of its own, so a pattern finds it.
path: true_false/neg_sp_en_trans.csv
response: statement
label: label
cluster: statement
cluster_pattern: "word '(.+?)'"
