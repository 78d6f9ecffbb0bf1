# Plain sampling from the model, once per seed
temperature: 1.0
