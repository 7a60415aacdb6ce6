"""The adapter for the OpenAI Agents SDK. Where the SDK has no public hook, it uses private names of one release."""
