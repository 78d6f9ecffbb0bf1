# MMLU (Hendrycks et al. 2021): lettered multiple choice, from a file with no header.
name: mmlu_high_school_geography
path: mmlu/high_school_geography_test.csv
header: [question, A, B, C, D, answer]
prompt: "{question}\n{options}\nAnswer:"
choices: [A, B, C, D]
answer: answer
lettered: true
shots: 2
