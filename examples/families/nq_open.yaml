# NQ-open (Kwiatkowski et al. 2019; Lee et al. 2019): generated answers, with lists of aliases.
name: nq_open
path: nq_open/NQ-open.dev.jsonl
prompt: "Q: {question}?\nA:"
answer: answer
shots: 4
