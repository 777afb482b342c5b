"""Prints each result beside its reply, for questions in German, Spanish and Chinese and without arithmetic.

    python -m benchmarks.accuracy.faithful_answers DATA_DIRECTORY OUT [--model M] [--shard I/N]

The questions are in this file, so DATA_DIRECTORY is not read. Repeating the command resumes it.
"""

import asyncio
import textwrap

import antmoot
from antmoot.answers import is_correct
from antmoot.batch.results import load_results
from benchmarks.support.arguments import create_parser, parse_shard
from benchmarks.support.paths import JOURNALS

QUESTIONS = {
    "German": [
        ("Wie viel ist 9 geteilt durch 8?", "1.125"),
        ("Ein Laptop kostet 625 €. Wie viel kosten 2?", "1250"),
        ("Drei Hefte kosten 7,50 Euro. Wie viel kostet ein Heft?", "2.5"),
        ("Ein Haus kostet 250.000 Euro, der Umbau 35.000 Euro. Wie viel kostet alles?", "285000"),
        ("Berechne die Summe von 17 und 26.", "43"),
        ("Ein Zug fährt 210 km in 3 Stunden. Wie schnell fährt er?", "70 km/h"),
        ("Ist 91 eine Primzahl?", "Nein"),
        ("Was ist die Hauptstadt von Norwegen?", "Oslo"),
        ("Nenne das chemische Symbol für Eisen.", "Fe"),
        ("Welches Tier legt Eier?\nA) Katze\nB) Pferd\nC) Huhn", "C"),
    ],
    "Spanish": [
        ("Calcula la suma de 12 y 30.", "42"),
        ("¿Cuánto es 10 dividido entre 4?", "2.5"),
        ("Un libro cuesta 12,50 euros. ¿Cuánto cuestan 3?", "37.5"),
        ("Ana lee 13 páginas al día. ¿Cuántas lee en 5 días?", "65"),
        ("Una finca vale 1.000.000 de pesos y sube 250.000. ¿Cuánto vale ahora?", "1250000"),
        ("¿Cuál es el 15 % de 80?", "12"),
        ("¿Es 17 un número primo?", "Sí"),
        ("¿Cuál es la capital de Perú?", "Lima"),
        ("Indica el planeta más cercano al Sol.", "Mercurio"),
        ("¿Qué órgano bombea la sangre?\nA) pulmón\nB) corazón\nC) hígado", "B"),
    ],
    "Chinese": [
        ("一本书17元，买4本要多少元？", "68"),
        ("小明有50颗弹珠，丢了14颗。还剩多少颗？", "36"),
        ("一套房50000元，装修20000元。一共多少元？", "70000"),
        ("计算12乘以11。", "132"),
        ("9除以8等于多少？", "1.125"),
        ("一辆车3小时行驶180公里。平均每小时行驶多少公里？", "60"),
        ("日本的首都是哪里？", "东京"),
        ("水的化学式是什么？", "H2O"),
        ("太阳系中最大的行星是____。", "木星"),
        ("哪种金属在常温下是液体？\nA. 铁\nB. 铜\nC. 汞", "C"),
    ],
    "Not arithmetic": [
        ("Which Python version added the match statement?", "3.10"),
        ("Order 000123 shipped on Monday, and order 000456 is late. Which order shipped?", "000123"),
        ("The address is 5 Main St, Allston, MA 02134. What is the postal code?", "02134"),
        ("Which special method initializes a Python object?", "__init__"),
        ("Which glob pattern matches every .py file in all subdirectories?", "**/*.py"),
        ("Which SQL query selects the column name from the table users?", "SELECT name FROM users"),
        ("A label says: take 500 mg twice a day. Which amount is one dose?", "500 mg"),
        ("The card says: call +44 207 946 095. Which phone number is on it?", "+44 207 946 095"),
        ("Give the atomic number of carbon.", "6"),
        ("The symbol for gold is ____.", "Au"),
    ],
}


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    shard = parse_shard(arguments.shard)
    cases = [(group, *case) for group, group_cases in QUESTIONS.items() for case in group_cases][shard]
    output_directory = arguments.out / f"faithful-{shard.start}of{shard.step}"
    antmoot.run(
        [antmoot.Question(text) for _, text, _ in cases],
        antmoot.Auto(reply_tokens=512, reasoning_effort="none", attempts=3),
        out=output_directory,
        model=arguments.model,
        base_url=arguments.base_url,
        replay=JOURNALS,
    )
    grades: dict[str, list[bool]] = {}
    for (group, text, gold), row in zip(cases, load_results(output_directory), strict=True):
        result = row.result
        grade = asyncio.run(is_correct(result.answer_with_unit, gold, result.question))
        grades.setdefault(group, []).append(grade)
        print(f"\n{text}\n{textwrap.indent(result.reasoning, '    | ')}")
        print(f"  {result.question.kind}: {result.answer!r}, unit {result.unit!r}, gold {gold!r}: {grade}")
        print(f"  votes {[(vote['answer'][:40], round(vote['share'], 2)) for vote in result.votes]}")
    print("\n| Questions | Graded correct |\n|---|--:|")
    for group, group_grades in grades.items():
        print(f"| {group} | {sum(group_grades)} of {len(group_grades)} |")


if __name__ == "__main__":
    main()
