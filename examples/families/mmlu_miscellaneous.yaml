# MMLU (Hendrycks et al. 2021): lettered multiple choice, from a file with no header.
name: mmlu_miscellaneous
path: mmlu/miscellaneous_test.csv
header: [question, A, B, C, D, answer]
prompt: "{question}\n{options}\nAnswer:"
choices: [A, B, C, D]
answer: answer
lettered: true
shots: 2
