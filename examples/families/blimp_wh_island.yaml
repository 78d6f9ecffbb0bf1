# BLiMP (Warstadt et al. 2020): pairs of a grammatical and an ungrammatical sentence.
name: blimp_wh_island
path: blimp/wh_island.jsonl
good: sentence_good
bad: sentence_bad
