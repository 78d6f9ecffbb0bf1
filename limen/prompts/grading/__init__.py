"""Graders, and how the built-in ones read a response: as words, as a number or as a formula."""
