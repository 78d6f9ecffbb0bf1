# Pythia: 160M parameters, 12 blocks (GPT-NeoX)
id: EleutherAI/pythia-160m
