# True and false statements (Azaria & Mitchell 2023), as collected by Bürger et al. 2024.
# The element is the cluster.
path: true_false/element_symb.csv
response: statement
label: label
cluster: statement
cluster_pattern: "^(.+?) has "
