# More running text: enough passages to settle a gain of 1% on a small model.
builtin: passages
limit: 500
