"""Resumable runs over a table of questions."""
