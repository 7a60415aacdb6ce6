"""A stand-in for a model, so that the demo runs with no key and no extra."""

import re
import time

from waystate import Step

from .messages import Chat, Plan

HELP = "I can look up an order or refund one. Ask me where order A-17 is, or for a refund of order B-42."


def plan(talk: Chat) -> Plan:
    """Use one tool if the customer has just named an order."""
    last = talk.lines[-1]
    order = re.search(r"\b[A-Z]-\d{1,6}\b", last.text.upper())
    if last.who != "customer" or order is None:
        return Plan(action="reply", order="")
    return Plan(action="refund" if "refund" in last.text.lower() else "look_up", order=order[0])


def reply(step: Step[Chat]) -> str:
    """Repeat what the tools said, a word at a time."""
    text = " ".join(step.context.findings()) or HELP
    for word in re.findall(r"\S+\s*", text):
        if step.cancelled:
            break
        step.emit(word)
        time.sleep(0.03)
    return text
