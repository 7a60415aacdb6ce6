"""The same workloads on LangGraph, Burr and DBOS, with every commit synced. docs/performance.md has the settings."""
