# GSM8K (Cobbe et al. 2021): worked solutions as examples, graded on the number after "####".
name: gsm8k
path: gsm8k/test.jsonl
prompt: "Question: {question}\nAnswer:"
answer: answer
answer_pattern: "#### (.+)"
grader: {method: numeric, pattern: "#### (.+)", number: first}
shots: 2
max_new_tokens: 256
