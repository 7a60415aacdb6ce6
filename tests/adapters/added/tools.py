"""The five tools of the agents beside this file."""


def find_orders(email: str) -> list[str]:
    """The ids of a customer's orders."""
    return ["A-17"]


def look_up_order(order: str) -> dict:
    """An order's total."""
    return {"order": order, "total": 150}


def track(order: str) -> str:
    """Where an order is."""
    return f"{order} was delivered."


def refund(order: str, amount: int) -> str:
    """Pay money back."""
    return f"Refunded {amount}."


def send_email(email: str, text: str) -> str:
    """Write to a customer."""
    return f"Sent to {email}."


TOOLS = [find_orders, look_up_order, track, refund, send_email]
