"""What a study file may say: its schema, and its composition by Hydra."""
