"""Users' files: tables, the logs of evaluation harnesses, and saved states."""
