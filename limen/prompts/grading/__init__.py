"""How the built-in graders read a response: as words, as a number or as a formula."""
