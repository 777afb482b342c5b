"""Training of gates, LoRA adapters and the policy and value network of XoT."""
