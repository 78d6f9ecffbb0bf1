# GPT-2: 124M parameters, 12 blocks
id: openai-community/gpt2
