# ARC-Easy (Clark et al. 2018), in MosaicML's layout: multiple choice by the likelihood of each choice.
path: arc/arc_easy.jsonl
prompt: "{query}\nAnswer:"
choices: choices
answer: gold
length_normalised: true
