"""Listing products."""


def page(products: list[str], number: int, size: int) -> list[str]:
    """One page of the products. The first is number 1."""
    start = (number - 1) * size
    end = start + size - 1
    return products[start:end]


def matching(products: list[str], word: str) -> list[str]:
    """The products with that word in their name, in order."""
    return sorted(name for name in products if word.lower() in name.lower())


def reserve(stock: int, wanted: int) -> tuple[int, int]:
    """How many the customer gets, and how many are left."""
    granted = min(stock, wanted)
    return granted, stock - wanted
