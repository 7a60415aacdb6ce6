"""The OpenAI Agents SDK inside a step. Where the SDK has no public door, these modules use that of one release."""
