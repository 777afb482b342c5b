"""Briefly trains ACO-ToT's five adapters, and compares each one's output in the embedded engine with peft's.

Usage: python -m benchmarks.accuracy.adapters DATA GSM8K_TRAIN OUT

DATA is the output directory of examples/ants/prepare.py, and GSM8K_TRAIN is GSM8K's train.jsonl.
"""

import asyncio
import sys
import time
from pathlib import Path

from antmoot import Question, Request
from antmoot.backends.embedded import open_embedded
from antmoot.config import Config, ModelSettings
from antmoot.reasoning.prompts import opening
from antmoot.training.adapters.config import LoraOptions
from antmoot.training.adapters.dataset import build_prompt
from antmoot.training.adapters.expert import train_expert

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = Config(models={"base": ModelSettings(model=f"hf:{BASE_MODEL}", threads=1)})
LORA_OPTIONS = LoraOptions(rank=8, learning_rate=5e-4, batch=4, max_length=384, held_out=20)
ROW_COUNT = 56
QUESTION = Question("Why is the sum of two odd numbers even?", kind="open")
REPLY_TOKENS = 24


async def generate_embedded(adapter):
    model = await open_embedded(f"hf:{BASE_MODEL}:F16", adapter=adapter, threads=1)
    try:
        return await model.complete(Request(opening(QUESTION), REPLY_TOKENS))
    finally:
        await model.close()


def generate_with_peft(adapter):
    """Return the greedy reply, and the mean log-probability of its tokens."""
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE_MODEL)
    base = transformers.AutoModelForCausalLM.from_pretrained(BASE_MODEL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        build_prompt(QUESTION), add_generation_prompt=True, return_tensors="pt"
    )
    output = peft.PeftModel.from_pretrained(base, adapter).generate(
        **prompt,
        max_new_tokens=REPLY_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs, tokens = torch.cat(output.logits).log_softmax(-1).max(-1)
    return tokenizer.decode(tokens, skip_special_tokens=True), float(logprobs.mean())


def main(prepared_directory, task_path, output_directory):
    paths_by_ant = {
        ant: prepared_directory / f"{ant}.jsonl" for ant in ("maths", "science", "logic", "common-sense")
    }
    base_reply = asyncio.run(generate_embedded(None))
    print("| Ant | Trained on | Held out | Loss before | After | Same text | Gap to peft | To base | CPU s |")
    for ant, path in (paths_by_ant | {"task": task_path}).items():
        start = time.process_time()
        report = train_expert(
            path, output_directory / ant, LORA_OPTIONS, model="base", config=CONFIG, limit=ROW_COUNT
        )
        seconds = time.process_time() - start
        reply, (text, logprob) = (
            asyncio.run(generate_embedded(output_directory / ant)),
            generate_with_peft(output_directory / ant),
        )
        print(
            f"| {ant} | {report.trained_on} | {report.held_out} | {report.loss_before:.2f} |"
            f" {report.loss_after:.2f} | {reply.text == text} | {abs(reply.logprob - logprob):.4f} |"
            f" {abs(reply.logprob - base_reply.logprob):.4f} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
