# BLiMP (Warstadt et al. 2020): pairs of a grammatical and an ungrammatical sentence.
name: blimp_distractor_agreement_relative_clause
path: blimp/distractor_agreement_relative_clause.jsonl
good: sentence_good
bad: sentence_bad
