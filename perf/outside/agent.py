"""A LangGraph agent that answers from a database on its host. It runs in the frameworks' environment.

    agent.py URL DATABASE WORKERS

It prints each receipt as a line of JSON, and ends with the run. `clawtree_client.py` must lie in the working folder.
"""

import asyncio
import json
import re
import sqlite3
import sys
from contextlib import closing, suppress
from typing import Any, TypedDict

from clawtree_client import Client, RunEnded
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph

INSTRUCTIONS = ("system", "You run a shop.")


class State(TypedDict, total=False):
    """What the graph knows of one question."""

    question: str
    query: str
    found: tuple[str, int] | None
    answer: str


@tool
def search_stock(query: str) -> tuple[str, int] | None:
    """Return the first item that the query names, with its count."""
    with closing(sqlite3.connect(sys.argv[2])) as database:
        for word in re.findall(r"[a-z]+", query.lower()):
            if row := database.execute("SELECT * FROM stock WHERE item IN (?, ?)", [word, f"{word}s"]).fetchone():
                return row
    return None


def build_graph(base_url: str, api_key: str) -> Any:
    """Return the agent: the model writes a query as plain text, the tool runs it, and the model answers."""
    model = ChatOpenAI(model="policy", base_url=base_url, api_key=api_key)

    async def write_query(state: State) -> State:
        reply = await model.ainvoke([INSTRUCTIONS, ("user", f"{state['question']}\nName the item.")])
        return {"query": reply.text}

    async def search(state: State) -> State:
        return {"found": await search_stock.ainvoke({"query": state["query"]})}

    async def answer(state: State) -> State:
        item, count = state["found"]
        reply = await model.ainvoke([INSTRUCTIONS, ("user", f"We have {count} {item}.\nHow many {item} are left?")])
        return {"answer": reply.text}

    graph = StateGraph(State).add_sequence([write_query, search]).add_node(answer).add_edge(START, "write_query")
    return graph.add_conditional_edges("search", lambda state: "answer" if state["found"] else END).compile()


async def work(client: Client) -> None:
    """Make rollouts until the run ends. Finding the item earns half in training, and nothing on a held-out task."""
    with suppress(RunEnded):
        while True:
            async with client.rollout() as rollout:
                state = await build_graph(rollout.base_url, rollout.api_key).ainvoke({"question": rollout.prompt})
                has_found = bool(state["found"]) and state["found"][0] == rollout.metadata["item"]
                is_right = has_found and re.findall(r"\d+", state["answer"]) == [rollout.metadata["answer"]]
                rollout.reward = is_right if rollout.heldout else (has_found + is_right) / 2
            if rollout.receipt:
                print(json.dumps(rollout.receipt), flush=True)


async def main() -> None:
    client = Client(sys.argv[1])
    await asyncio.gather(*(work(client) for _ in range(int(sys.argv[3]))))


if __name__ == "__main__":
    asyncio.run(main())
