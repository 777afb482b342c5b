"""The command-line arguments that the live accuracy benchmarks share."""

import argparse
from pathlib import Path


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the data and output directories, the model, and the shard."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--shard", default="0/1", help="I/N selects every Nth row, from the zero-based row I")
    return parser


def parse_shard(shard: str) -> slice:
    """Return the slice that selects shard `I/N`: every Nth row, from the zero-based row I."""
    shard_index, shard_count = map(int, shard.split("/"))
    return slice(shard_index, None, shard_count)
