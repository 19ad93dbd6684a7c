"""python generate.py MODEL [PROMPT]: continues a prompt with a quantised checkpoint."""

import sys

import transformers

import qkiln

if len(sys.argv) < 2:
    sys.exit(__doc__)
model = qkiln.load(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
generate = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device=model.device)
print(generate(" ".join(sys.argv[2:]) or "The capital of France is", max_new_tokens=20)[0]["generated_text"])
