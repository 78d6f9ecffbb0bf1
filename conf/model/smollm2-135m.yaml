# SmolLM2 Instruct: 135M parameters, 30 blocks (Llama)
id: HuggingFaceTB/SmolLM2-135M-Instruct
