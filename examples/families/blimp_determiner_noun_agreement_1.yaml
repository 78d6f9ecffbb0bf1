# BLiMP (Warstadt et al. 2020): pairs of a grammatical and an ungrammatical sentence.
name: blimp_determiner_noun_agreement_1
path: blimp/determiner_noun_agreement_1.jsonl
good: sentence_good
bad: sentence_bad
