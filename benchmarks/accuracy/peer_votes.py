"""Runs its_hub and k-LLMs on recorded samples, for `structured_tasks`, in their own Python environment.

The input is a JSON list with the samples of each question, as chat messages. The output has, for each peer
and question, the winning answer, its confidence, and the number of samples that the peer requested.

k-llms 0.0.55 also needs retab==0.0.46, tiktoken and tqdm.
"""

import asyncio
import json
import random
import sys


class ReplayOrchestrator:
    """Gives its_hub the next recorded samples in place of new ones."""

    def __init__(self, messages):
        self._messages, self.used_count = messages, 0

    async def agenerate(self, model, conversations, **options):
        start, self.used_count = self.used_count, self.used_count + len(conversations)
        return self._messages[start : self.used_count]


def vote_with_its_hub(rule_name, tool_vote, messages):
    import its_hub

    orchestrator = ReplayOrchestrator(messages)
    rule = getattr(its_hub, rule_name)(tool_vote=tool_vote, orchestrator=orchestrator)
    result = asyncio.run(rule.ainfer(None, "", len(messages), return_response_only=False))
    calls = [
        {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}
        for call in result.the_one.get("tool_calls", [])
    ]
    share = max(result.response_counts.values()) / orchestrator.used_count
    return json.dumps(calls), share, orchestrator.used_count


def vote_with_k_llms(messages):
    from k_llms.utils.consensus_utils import ConsensusSettings
    from k_llms.utils.consolidation import consolidate_chat_completions
    from openai.types.chat import ChatCompletion

    def fail_to_embed(texts):
        sys.exit(f"k-LLMs requested embeddings for {texts}")

    # The default is the same for strings of up to 50 characters, and needs hosted embeddings above that.
    settings = ConsensusSettings(string_similarity_method="levenshtein")
    choices = [
        {"index": index, "finish_reason": "stop", "message": message}
        for index, message in enumerate(messages)
    ]
    completion = ChatCompletion(id="", created=0, model="", object="chat.completion", choices=choices)
    result = consolidate_chat_completions(completion, fail_to_embed, settings)
    answer = result.choices[0].message.content
    # A null field always has a likelihood of 0.
    likelihoods = [
        result.likelihoods[name] for name, value in json.loads(answer).items() if value is not None
    ]
    return answer, min(likelihoods, default=0), len(messages)


PEERS = {
    "restaurant8k": {"k-LLMs": vote_with_k_llms},
    "bfcl": {
        "its_hub": lambda messages: vote_with_its_hub("SelfConsistency", "tool_hierarchical", messages),
        "its_hub, all calls": lambda messages: vote_with_its_hub(
            "SelfConsistency", "tool_flat_all", messages
        ),
        "its_hub, adaptive": lambda messages: vote_with_its_hub(
            "AdaptiveSelfConsistency", "tool_flat_all", messages
        ),
    },
}

if __name__ == "__main__":
    random.seed(0)  # its_hub breaks ties at random.
    questions = json.load(sys.stdin)
    peers = PEERS.get(sys.argv[1], {})
    json.dump({name: list(map(vote, questions)) for name, vote in peers.items()}, sys.stdout)
