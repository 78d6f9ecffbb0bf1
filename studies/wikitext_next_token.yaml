# Next-token correctness on WikiText-2 (Merity et al. 2016; Wikipedia contributors)
question: Do trajectory metrics predict whether the model's next token is right, beyond its own confidence?
models: [gpt2, pythia-160m, smollm2-135m]
confirmation: {fraction: 0.6}
report: {examples: 0}

families:
  - name: wikitext2
    url: https://raw.githubusercontent.com/pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8/word_language_model/data/wikitext-2/valid.txt
    sha256: f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8
    replace: {" @-@ ": "-", " @.@ ": ".", " @,@ ": ","}
    passages: {split: line, min_characters: 200, max_characters: 600}
    per_cluster: 3  # passages from each article

hypotheses:
  - name: next_token
    statement: The seven metrics improve held-out prediction of top-1 correctness beyond confidence, position and token identity.
