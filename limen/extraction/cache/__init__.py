"""Finished results: their form, their files, and looking them up. Needs no torch."""
