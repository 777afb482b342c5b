"""Implementations of `antmoot.core.verifier.Verifier`."""
