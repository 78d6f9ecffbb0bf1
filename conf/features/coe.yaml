# Chain-of-Embedding's CoE-R and CoE-C, on the states that its released code reads
sets: [coe]
location: normed
