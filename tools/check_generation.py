"""Checks that SmolLM's greedy text in float32 is that of transformers: python -m tools.check_generation"""

import shutil
import tempfile
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from graphexec import generation
from tools.check_precision import PASSAGES
from tools.zoo import files

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["Why is the sky blue?", "Write a limerick about café crème.", f"Repeat this text: {PASSAGES[0][:600]}"]
TOKENS = 60


def main() -> int:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    reference = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        shutil.copy(files.path("smollm"), Path(folder, "model.onnx"))
        model = generation.load(folder)
    failures = 0
    for prompt in PROMPTS:
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = reference.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        expected = tokenizer.decode(tokens, skip_special_tokens=True)
        same = [model.generate(prompt, max_tokens=TOKENS, lookup=lookup).text() == expected for lookup in (False, True)]
        print(f"{len(tokens)} tokens: the same without lookup: {same[0]}; with: {same[1]}")
        failures += same.count(False)
    return failures


if __name__ == "__main__":
    raise SystemExit(main())
