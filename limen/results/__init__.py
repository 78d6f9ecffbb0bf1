"""Every record that LIMEN stores: its type, and how it is written and read."""
