# The seven trajectory metrics, averaged over a response
sets: [trajectory]
summaries: [mean]
