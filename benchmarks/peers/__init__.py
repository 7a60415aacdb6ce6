"""The same workloads on LangGraph, Burr and DBOS, each with every commit synced and at its best documented setting."""
