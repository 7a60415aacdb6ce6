"""The rules of what runs do. There is no store, clock or thread here.

Start at `decide.py`. The glossary in docs/architecture.md defines family, claim, fragile and the other terms.
"""
