"""Trains one LoRA adapter with peft and trl."""

import gc
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from safetensors import SafetensorError
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from antmoot.backends.embedded.sources import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE
from antmoot.backends.hub import hub
from antmoot.core.errors import AntmootError, InputError
from antmoot.training.adapters.config import BaseModelSpec, LoraOptions
from antmoot.training.adapters.dataset import TrainingRecord
from antmoot.training.adapters.prefix_sharing import enable_prefix_sharing

CHECKPOINT_DIRECTORY = "checkpoints"
SECONDS_BETWEEN_CHECKPOINTS = 60
MAX_MICRO_BATCH_TOKENS = {"cpu": 1024, "gpu": 8192}
"""A batch with more tokens uses gradient accumulation, which bounds its memory."""

# trl otherwise reports each run to the Hugging Face Hub.
hub.constants.HF_HUB_DISABLE_TELEMETRY = True


@contextmanager
def _wrap_memory_errors() -> Iterator[None]:
    """Report an out-of-memory error, which moving the weights, evaluating or a training step may raise."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AntmootError("the GPU ran out of memory: lower max_length, or train a smaller model") from error


def release_memory() -> None:
    """Free unreferenced trainers, which contain reference cycles, and torch's cached GPU memory."""
    gc.collect()
    torch.cuda.empty_cache()


@dataclass
class AdapterTrainer:
    """Loads `base_model` with a trainable adapter, and saves the trained adapter to `output_directory`."""

    base_model: BaseModelSpec
    options: LoraOptions
    output_directory: Path
    seed: int
    progress: bool

    def __post_init__(self) -> None:
        self._uses_gpu = torch.accelerator.is_available()
        self._uses_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        datasets.disable_progress_bars()
        transformers.set_seed(self.seed)
        if thread_count := self.base_model.settings.threads:
            torch.set_num_threads(thread_count)
        name = self.base_model.pretrained_name
        with _wrap_load_errors(name):
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            if not self._tokenizer.chat_template:
                raise InputError(f"{name} has no chat template: train its instruct version")
            self._model = self._load_model()
        # These arguments also apply to checkpoints. Without them, peft saves DPO's reference adapter and
        # queries the Hub for the vocabulary size.
        self._model.save_pretrained = partial(
            self._model.save_pretrained, selected_adapters=["default"], save_embedding_layers=False
        )

    def filter_usable_records(self, records: Sequence[TrainingRecord]) -> list[TrainingRecord]:
        """Drop the records that exceed `max_length`, or whose text would be tokenized as a control token."""
        added_tokens = self._tokenizer.added_tokens_decoder.values()
        control_tokens = [token.content for token in added_tokens if token.special]

        def is_usable(record: TrainingRecord) -> bool:
            text = " ".join(message["content"] for messages in record.values() for message in messages)
            is_within_limit = max(map(len, self._tokenize_record(record))) <= self.options.max_length
            return is_within_limit and not any(token in text for token in control_tokens)

        if not (usable_records := list(filter(is_usable, records))):
            raise InputError(f"no example fits in {self.options.max_length:,} tokens: raise max_length")
        return usable_records

    @_wrap_memory_errors()
    def train_sft(self, records: list[TrainingRecord], held_out: list[TrainingRecord]) -> tuple[float, float]:
        """Fine-tune on `records`. Return the loss per reply token of `held_out`, before and after."""
        arguments = SFTConfig(**self._build_arguments([*records, *held_out]))
        trainer = self._build_trainer(SFTTrainer, arguments, records, held_out)
        loss_before = _compute_reply_loss(trainer)
        self._train_and_save(trainer)
        return loss_before, _compute_reply_loss(trainer)

    @_wrap_memory_errors()
    def train_dpo(self, pairs: list[TrainingRecord], beta: float, alpha: float) -> None:
        """Minimize the DPO loss against the initial adapter, plus `alpha` times the chosen reply's NLL."""
        arguments = DPOConfig(
            **self._build_arguments(pairs), beta=beta, loss_type=["sigmoid", "sft"], loss_weights=[1.0, alpha]
        )
        self._train_and_save(self._build_trainer(DPOTrainer, arguments, pairs))

    def _load_model(self) -> Any:
        dtype = torch.bfloat16 if self._uses_bf16 else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self.base_model.pretrained_name, dtype=dtype, use_safetensors=True
        )
        if self.base_model.adapter:
            return peft.PeftModel.from_pretrained(model, self.base_model.adapter, is_trainable=True)
        rank = self.options.rank
        lora_config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
        )
        return peft.get_peft_model(model, lora_config)

    @property
    def _shares_prefixes(self) -> bool:
        """False on a GPU, which uses activation checkpointing to save memory and so keeps no KV cache."""
        return not self._uses_gpu and self._model.config.model_type == "llama"

    def _tokenize_record(self, record: TrainingRecord) -> list[list[int]]:
        """Return the token IDs of the prompt followed by each of the record's replies."""
        replies = (messages for key, messages in record.items() if key != "prompt")
        return [
            self._tokenizer.apply_chat_template(record["prompt"] + reply)["input_ids"] for reply in replies
        ]

    def _choose_micro_batch_size(self, records: list[TrainingRecord]) -> int:
        """Return the largest divisor of `batch` that fits in `MAX_MICRO_BATCH_TOKENS`, or 1."""
        sequences = [token_ids for record in records for token_ids in self._tokenize_record(record)]
        prefix = takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
        prefix_length = len(list(prefix)) if self._shares_prefixes else 0
        tokens_per_record = (max(map(len, sequences)) - prefix_length) * len(sequences) // len(records)
        max_tokens = MAX_MICRO_BATCH_TOKENS["gpu" if self._uses_gpu else "cpu"]
        divisors = (size for size in range(1, self.options.batch + 1) if self.options.batch % size == 0)
        return max((size for size in divisors if size * tokens_per_record <= max_tokens), default=1)

    def _build_arguments(self, records: list[TrainingRecord]) -> dict[str, Any]:
        micro_batch_size = self._choose_micro_batch_size(records)
        return {
            "output_dir": str(self.output_directory / CHECKPOINT_DIRECTORY),
            "num_train_epochs": self.options.epochs,
            "learning_rate": self.options.learning_rate,
            "per_device_train_batch_size": micro_batch_size,
            "per_device_eval_batch_size": micro_batch_size,
            "gradient_accumulation_steps": self.options.batch // micro_batch_size,
            "max_length": None,
            "seed": self.seed,
            "use_cpu": not self._uses_gpu,
            "bf16": self._uses_bf16,
            "activation_checkpointing": not self._shares_prefixes,
            "logging_steps": 1,
            "save_strategy": "no",
            "save_total_limit": 1,
            "report_to": "none",
            "disable_tqdm": True,
        }

    def _build_trainer(
        self,
        trainer_class: Any,
        arguments: Any,
        records: list[TrainingRecord],
        held_out: Sequence[TrainingRecord] = (),
    ) -> Any:
        arguments._n_gpu = min(arguments.n_gpu, 1)  # trl rejects several GPUs in one process.
        trainer = trainer_class(
            self._model,
            args=arguments,
            train_dataset=datasets.Dataset.from_list(records),
            eval_dataset=datasets.Dataset.from_list(list(held_out)) if held_out else None,
            processing_class=self._tokenizer,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        if self._shares_prefixes:
            backbone = self._model.get_base_model().base_model
            trainer.data_collator = enable_prefix_sharing(backbone, trainer.data_collator)
        return trainer

    def _train_and_save(self, trainer: Any) -> None:
        checkpoint_directory = self.output_directory / CHECKPOINT_DIRECTORY
        columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
        console = Console(stderr=True, quiet=not self.progress)
        with Progress(*columns, console=console, disable=not self.progress, redirect_stdout=False) as display:
            trainer.add_callback(_ProgressCallback(display))
            trainer.train(resume_from_checkpoint=_find_latest_checkpoint(checkpoint_directory))
        if not all(weight.isfinite().all() for weight in self._model.parameters() if weight.requires_grad):
            shutil.rmtree(checkpoint_directory)
            raise AntmootError(
                f"the training diverged: lower learning_rate from {self.options.learning_rate:g}"
            )
        self._model.save_pretrained(checkpoint_directory)
        for file_name in (ADAPTER_WEIGHTS_FILE, ADAPTER_CONFIG_FILE):
            (checkpoint_directory / file_name).replace(self.output_directory / file_name)


class _ProgressCallback(transformers.TrainerCallback):
    """Updates the progress bar, and requests a checkpoint every `SECONDS_BETWEEN_CHECKPOINTS`."""

    def __init__(self, display: Progress) -> None:
        self._display, self._saved_at = display, time.monotonic()
        self._task_id = display.add_task("Training", total=None, loss="")

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._display.reset(self._task_id, total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._display.advance(self._task_id)
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            control.should_save, self._saved_at = True, time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        if "loss" in details["logs"]:
            self._display.update(self._task_id, loss=f"loss {details['logs']['loss']:.3f}")


def _compute_reply_loss(trainer: Any) -> float:
    """Return the mean loss over tokens. trl's evaluation averages over batches, so it depends on batching."""
    total_loss, token_count = 0.0, 0
    trainer.model.eval()
    with torch.no_grad(), trainer.accelerator.autocast():
        for batch in trainer.get_eval_dataloader():
            output = trainer.model(**batch, fused_lm_head=True)
            total_loss -= float(output.log_probs.sum())
            token_count += int(output.label_mask.sum())
    return total_loss / token_count


def _find_latest_checkpoint(checkpoint_directory: Path) -> str | None:
    """Return the latest complete checkpoint. Its state file is written last, so it must be valid JSON."""
    steps_by_path = {}
    for state_path in checkpoint_directory.glob("checkpoint-*/trainer_state.json"):
        try:
            steps_by_path[str(state_path.parent)] = json.loads(state_path.read_bytes())["global_step"]
        except ValueError:
            continue
    return max(steps_by_path, key=steps_by_path.__getitem__, default=None)


@contextmanager
def _wrap_load_errors(pretrained_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"could not load {pretrained_name} for training: {reason}") from error
