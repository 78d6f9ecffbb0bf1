# True and false statements (Marks & Tegmark 2023), as collected by Bürger et al. 2024.
# A city is one cluster, in the plain and the negated set alike.
path: true_false/neg_cities.csv
response: statement
label: label
cluster: city
