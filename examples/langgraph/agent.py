"""An ordinary LangGraph agent that answers questions about a small warehouse, all at once.

python agent.py "How many bolts are left?" "What does a hinge cost?"
"""

import os
import sys

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

STOCK = {"bolt": (240, 0.12), "hinge": (18, 3.40), "bracket": (0, 1.75)}


def look_up(part: str) -> str:
    """How many of a part are in stock, and what one costs."""
    if (name := part.lower().removesuffix("s")) not in STOCK:
        return f"There is no such part. We have: {', '.join(STOCK)}."
    count, price = STOCK[name]
    return f"{count} in stock, at ${price:.2f} each."


model = init_chat_model(os.environ.get("MODEL", "openai:gpt-4o-mini"), streaming="STREAM" in os.environ)
model = model.bind_tools([look_up])

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([look_up]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")

questions = sys.argv[1:] or ["How many bolts are left?"]
conversations = [{"messages": [("user", question)]} for question in questions]
for state in graph.compile().batch(conversations, {"max_concurrency": 20}):
    print(state["messages"][-1].text)
