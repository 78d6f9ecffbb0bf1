# BLiMP (Warstadt et al. 2020): pairs of a grammatical and an ungrammatical sentence.
name: blimp_npi_present_1
path: blimp/npi_present_1.jsonl
good: sentence_good
bad: sentence_bad
