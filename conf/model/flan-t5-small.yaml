# FLAN-T5: an encoder-decoder with 8 decoder blocks
id: google/flan-t5-small
