"""Rules about tools: how they are declared and compiled, and what their conditions see."""
