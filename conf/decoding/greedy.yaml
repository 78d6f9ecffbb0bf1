# The likeliest token at each step; seeds change nothing
temperature: 0.0
