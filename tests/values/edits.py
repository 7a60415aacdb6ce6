"""Seeded changes to texts and lists, of the kinds that patches are made short for and of others."""

LETTERS = 'ab \n"é€😀𝄞'


def text(random, length):
    return "".join(random.choices(LETTERS, k=length))


def edited_text(random, old):
    fresh, place, gone = text(random, random.choice([1, 30, 200])), random.randint(0, len(old)), random.randrange(60)
    grown = [old + fresh, fresh + old, old[:place] + fresh + old[place + gone :], old + old[-300:]]
    slid = [old[gone:] + fresh, fresh + old[: len(old) - gone]]
    return random.choice([*grown, *slid, old, old[:place], old[place:], text(random, 400), "😀" * (300 + gone)])


def edited_list(random, old, item):
    fresh, place, gone = [item() for _ in range(random.randrange(3))], random.randint(0, len(old)), random.randrange(3)
    slid = [old[gone:] + fresh, fresh + old[: max(len(old) - gone, 0)], old[:1] + old[1 + gone :] + fresh]
    return random.choice([old + fresh, old[:place] + fresh + old[place + gone :], old[::-1], *slid])
