"""Implementations of the ports in `antmoot.core.ports`: models, embedders, the journal and the sandbox."""
