# Factual recall: capitals, languages, continents, chemical symbols and authors.
builtin: facts
limit: 160
