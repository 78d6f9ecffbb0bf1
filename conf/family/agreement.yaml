# Grammatical agreement: the verb's number, past a distracting noun.
builtin: agreement
limit: 160
