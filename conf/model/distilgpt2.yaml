# DistilGPT2: 82M parameters, 6 blocks
id: distilbert/distilgpt2
