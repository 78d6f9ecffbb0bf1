# True and false statements (Azaria & Mitchell 2023), as collected by Bürger et al. 2024.
# The animal is the cluster.
path: true_false/animal_class.csv
response: statement
label: label
cluster: statement
cluster_pattern: "^The (.+?) is "
