"""Convert the training datasets of ACO-ToT's ants to files for `antmoot train expert`.

Usage: python prepare.py DATA OUT

DATA contains the directories proofnet, scienceqa, logiqa and commonsenseqa, with the published files.
"""

import gzip
import json
import re
import sys
from pathlib import Path


def read_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [line.strip() for line in file]


def read_json_lines(paths):
    return [json.loads(line) for path in sorted(paths) for line in read_lines(path) if line]


def read_proofnet(directory):
    """Yield statements with their English proofs. There is no training split, so both splits are used."""
    for row in read_json_lines(directory.glob("*.jsonl")):
        proof = re.sub(r"\\(?:begin|end)\{proof\}", "", row.get("nl_proof") or "")
        if proof := re.sub(r"\s*\n\s*", "\n", proof).strip():
            yield {"question": row["nl_statement"], "solution": proof}


def read_scienceqa(directory):
    """Yield questions without an image, from Hugging Face's JSON Lines or the TRACE benchmark's file."""
    for row in read_json_lines(directory.glob("*.jsonl")):
        if not row.get("image"):
            question = f"{row['hint']}\n{row['question']}".strip()
            answer = "ABCDE"[row["answer"]]
            yield {
                "question": question,
                "choices": row["choices"],
                "solution": row["solution"],
                "answer": answer,
            }
    for path in sorted(directory.glob("*train.json")):
        for row in json.loads(path.read_bytes()):
            question, _, options = row["prompt"].partition("Question:\n")[2].rpartition("Choices:\n")
            solution, _, answer = row["answer"].rpartition("Answer:")
            choices = re.findall(r"(?m)^[A-E]\. (.*)", options)
            yield {"question": question, "choices": choices, "solution": solution, "answer": answer}


def read_logiqa(directory):
    """Yield eight-line problems: a blank line, the answer, a passage, the question and four options."""
    for path in sorted(directory.glob("*.txt")):
        lines = read_lines(path)
        for start in range(0, len(lines) - 7, 8):
            _, answer, passage, question, *options = lines[start : start + 8]
            matches = [re.fullmatch(r"([A-D])[.,?\s]\s*(.+)", option) for option in options]
            # A few problems have their options out of order, or broken across lines.
            if [match and match[1] for match in matches] == list("ABCD"):
                choices = [match[2] for match in matches]
                yield {"question": f"{passage}\n{question}", "choices": choices, "answer": answer.upper()}


def read_commonsenseqa(directory):
    for row in read_json_lines(directory.glob("train_rand_split.jsonl*")):
        choices = [choice["text"] for choice in row["question"]["choices"]]
        yield {"question": row["question"]["stem"], "choices": choices, "answer": row["answerKey"]}


DATASETS_BY_ANT = {
    "maths": ("proofnet", read_proofnet),
    "science": ("scienceqa", read_scienceqa),
    "logic": ("logiqa", read_logiqa),
    "common-sense": ("commonsenseqa", read_commonsenseqa),
}


def prepare(data_directory, output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    for ant, (dataset_name, read_rows) in DATASETS_BY_ANT.items():
        if not (rows := list(read_rows(data_directory / dataset_name))):
            sys.exit(f"{data_directory / dataset_name} contains none of the dataset's files")
        output_path = output_directory / f"{ant}.jsonl"
        output_path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        print(f"{output_path}: {len(rows):,} rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    prepare(Path(sys.argv[1]), Path(sys.argv[2]))
