"""Questions on three topics, and models with a known accuracy on each."""

import random
import re

from antmoot import Expert
from antmoot.core.usage import Price
from tests.support.scripted import ScriptedModel, get_last_prompt

TOPICS = {"Farmer": "sheep and goats", "Sailor": "ropes and sails", "Cook": "pots and pans"}
# Each profile matches another role's topic, so ranking by similarity selects the wrong expert.
EXPERTS = [
    Expert(role="Farmer", focus=TOPICS["Sailor"]),
    Expert(role="Sailor", focus=TOPICS["Cook"]),
    Expert(role="Cook", focus=TOPICS["Farmer"]),
]


def make_questions(count):
    topics = list(TOPICS.values())
    return [
        {"question": f"How many {topics[index % 3]} are {index} and 1000 more?", "answer": str(index + 1000)}
        for index in range(count)
    ]


def make_reply(text, accuracy, salt=""):
    """Return a reply that is correct with probability `accuracy`, or with a topic-dependent one in a role."""
    topic, number = re.findall(r"How many ([a-z ]+) are (\d+)", text)[-1]
    role = ["", *re.findall(r"Your role: (\w+)", text)][-1]
    has_instruction = "Split" in text or "quote" in text
    # The reply is independent of the seed and the examples, so a live run reproduces a collection.
    rng = random.Random(f"{salt} {number} {role} {has_instruction}")
    if text.startswith("Rewrite"):
        return f"Tell me: How many {topic} are {number} and 1000 more?"
    if "Say Yes or No" in text:
        return "Yes" if rng.random() < 0.2 else "No"
    if role in TOPICS:
        accuracy = 0.95 if TOPICS[role] == topic else 0.2
    answer = int(number) + 1000 + (0 if rng.random() < accuracy else rng.randint(1, 4))
    return f"Add them{', one by one' * rng.randint(0, 30)}.\nAnswer: {answer}"


def make_model(name, accuracy, price=None):
    return ScriptedModel(
        lambda request: make_reply(get_last_prompt(request), accuracy, name),
        name,
        price=price and Price(price, price),
    )


def make_pool():
    return [make_model("small", 0.7, 0.1), make_model("other", 0.7, 0.1), make_model("large", 0.9, 5)]
