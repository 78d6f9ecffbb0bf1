# True and false statements (Azaria & Mitchell 2023), as collected by Bürger et al. 2024.
# No column gives the subject, so each statement is its own cluster.
path: true_false/facts.csv
response: statement
label: label
name: true_false_facts
