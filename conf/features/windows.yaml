# The seven metrics in each third of the layers
sets: []
windows: [[0, 0.33], [0.33, 0.67], [0.67, 1]]
