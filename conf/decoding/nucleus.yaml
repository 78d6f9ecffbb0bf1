# Nucleus sampling, once per seed
temperature: 0.7
top_p: 0.9
