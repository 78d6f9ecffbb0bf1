# Speed and turning angle at each layer
sets: [profiles]
