"""LoRA adapters: fine-tuned experts, and IRPO. Only `trainer` and `prefix_sharing` import torch."""
