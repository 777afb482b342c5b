"""Measures the loss and the speed of each quantization of SmolLM2-1.7B.

Usage: python -m benchmarks.accuracy.quantisation GSM8K_TEST.jsonl [QUANTIZATION...]

Loss is the KL divergence from the 16-bit model's next-token probabilities, over worked solutions in a chat.
Speed is tokens per CPU second on one thread, which other load on the machine barely affects.
"""

import json
import re
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from antmoot.answers.outputs.short import INSTRUCTIONS
from antmoot.backends.embedded.bindings import LlamaConfig, LlamaContext
from antmoot.backends.embedded.chat_template import ChatFormat
from antmoot.backends.embedded.scheduler import ScheduledChunk
from antmoot.backends.embedded.weights import find_weights
from antmoot.core.ports import Request
from antmoot.core.question import Message
from benchmarks.support.paths import JOURNAL_MODEL

BRANCH_COUNT, STEP_COUNT = 8, 6


def measure_quantization(quantization, rows):
    path = find_weights(f"{JOURNAL_MODEL}:{quantization}").path
    with closing(LlamaContext(path, LlamaConfig(context=1024, threads=1, gpu_layers=0))) as llama:
        chat, logprobs, token_count, start_time = ChatFormat(llama.vocabulary), [], 0, time.process_time()
        for row in rows:
            messages = (
                Message("system", INSTRUCTIONS["brief"].format("<number>")),
                Message("user", row["question"]),
            )
            tokens = chat.encode_prompt(Request(messages)).tokens
            prompt_length = len(tokens)
            tokens += llama.vocabulary.tokenize(re.sub("<<.*?>>", "", row["answer"].partition("####")[0]))
            llama.clear_slot(0)
            for start in range(0, len(tokens), llama.max_batch_tokens):
                positions = range(start, min(start + llama.max_batch_tokens, len(tokens)))
                llama.decode_batch(
                    [
                        ScheduledChunk(0, position, [tokens[position]], position >= prompt_length, [])
                        for position in positions
                    ]
                )
                logprobs += [
                    llama.get_logits(position - start).copy()
                    for position in positions
                    if position >= prompt_length
                ]
            token_count += len(tokens)
        prefill_speed = token_count / (time.process_time() - start_time)
        for branch in range(1, BRANCH_COUNT):
            llama.copy_prefix(0, branch, len(tokens))
        start_time = time.process_time()
        for step in range(STEP_COUNT):
            llama.decode_batch(
                [
                    ScheduledChunk(branch, len(tokens) + step, [500 + branch], True, [])
                    for branch in range(BRANCH_COUNT)
                ]
            )
        decode_speed = BRANCH_COUNT * STEP_COUNT / (time.process_time() - start_time)
    return log_softmax(logprobs, axis=1), prefill_speed, decode_speed, path.stat().st_size / 1e9


def main(questions_path, *quantizations):
    rows = [json.loads(line) for line in Path(questions_path).read_text().splitlines()[:4]]
    reference = None
    print("| Quantisation | GB | KL divergence | Same top token | Prompt speed | Speed, 8 branches |")
    for quantization in ("F16", *(quantizations or ("Q8_0", "Q4_K_M", "Q4_0"))):
        logprobs, prefill_speed, decode_speed, size = measure_quantization(quantization, rows)
        reference = logprobs if reference is None else reference
        divergences = (np.exp(reference) * (reference - logprobs)).sum(axis=1)
        margin = 1.96 * divergences.std() / np.sqrt(len(divergences))
        top_token_agreement = (reference.argmax(axis=1) == logprobs.argmax(axis=1)).mean()
        print(
            f"| {quantization} | {size:.2f} | {divergences.mean():.3f} ± {margin:.3f} "
            f"| {top_token_agreement:.1%} "
            f"| {prefill_speed:.1f} | {decode_speed:.1f} |",
            flush=True,
        )
    print(f"n = {len(reference)} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:])
