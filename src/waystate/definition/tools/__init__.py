"""Rules about tools: how they are declared, compiled and checked, and what their conditions see."""
