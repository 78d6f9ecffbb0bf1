# Word forms: plurals, past tenses, comparatives, superlatives and -ing forms.
builtin: word_forms
limit: 160
