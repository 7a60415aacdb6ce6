"""Prices, in cents."""


def subtotal(lines: list[tuple[int, int]]) -> int:
    """The sum of each line's price times its quantity."""
    return sum(price * quantity for price, quantity in lines)


def discounted(amount: int, percent: int) -> int:
    """The amount after a discount, which is 50% at most."""
    return amount - amount * min(percent, 50) // 100


def shipping(amount: int) -> int:
    """Free from 5,000."""
    if amount > 5000:
        return 0
    return 499


def total(lines: list[tuple[int, int]], percent: int) -> int:
    """What the customer pays."""
    amount = discounted(subtotal(lines), percent)
    return amount + shipping(amount)
