# Alice's Adventures in Wonderland (Lewis Carroll, 1865): hard-wrapped prose, with a paragraph as the cluster.
# To hold out whole chapters, of which there are only twelve, make the pattern a `title_pattern`.
path: text/alice.txt
passages:
  min_characters: 200
  skip_pattern: "^CHAPTER [IVX]+\\."
