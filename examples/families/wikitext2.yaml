# WikiText-2 (Merity et al. 2016; Wikipedia contributors): running text, with an article as the cluster.
name: wikitext2
path: wikitext2/valid.txt
replace: {" @-@ ": "-", " @.@ ": ".", " @,@ ": ","}
passages:
  split: line
  min_characters: 200
  skip_pattern: "^= = .* = =$"
per_cluster: 4
