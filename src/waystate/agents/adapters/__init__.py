"""Adapters that make other frameworks' agents durable inside a step.

Each subpackage adapts one framework. The modules beside them are shared, and import no framework.
"""
