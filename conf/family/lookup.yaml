# Lookup in context: which of three people has which thing.
builtin: lookup
limit: 160
