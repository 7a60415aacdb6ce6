# The test adds the connections `shelf` and `attic`.
proxy:
  import:
    - { connection: shelf }
    - { connection: attic, prefix: attic, include: [look] }
  expose:
    - name: shout
      description: Says it aloud.
      inputSchema: { properties: { word: { type: string, default: hey } } }
      guards: [{ kind: expr, expr: '$.arguments.word != "hush"' }]
      executor: { kind: cli, command: echo, args: [$.arguments.word] }
    - { name: relay, executor: { kind: mcp, connection: shelf, tool: answer } }
    - { name: escalate, executor: { kind: workflow, definitionId: escalation } }
workflows:
  work:
    description: Work on the shelf.
    initialContext: { private: not for a model }
    tools: [look, answer, attic.look, refund, mail, wire, grow, die, "new_*", added, shout, relay, escalate]
    resources: ["shelf://docs/*", "attic://*", "link://*"]
    prompts: [review, "attic.*"]
    rules:
      - { tool: push, after: test, since: write }
      - { tool: refund, after: look, same: id, when: "!has(arguments.reply)", require: earlier.result.tool == "look" }
      - { tool: refund, at_most: 1, same: id, failed: error != null }
      - { tool: mail, by: human, edit: [amount, id] }
      - { tool: mail, require: "!has(arguments.amount) || arguments.amount < 1000" }
      - { tool: wire, role: finance }
      - { tool: shout, require: arguments.word != "boo" }
    initialState: editing
    states:
      editing:
        goal: Make the change
        tools: [write, test, push]
        transitions:
          finish:
            target: review
            inputSchema: { type: object, required: [summary], properties: { summary: { type: string } } }
          note: { target: editing, executor: { kind: mcp, connection: shelf, tool: answer } }
          audit: { target: editing, role: auditor }
      review:
        goal: Wait for a person
        resources: ["shelf://keys"]
        prompts: [release]
        transitions:
          approve: { actor: human, target: done }
          finish:
            target: done
            description: Give up.
            inputSchema: { type: object, required: [why], properties: { why: { type: string } } }
      done: { terminal: true }
  escalation:
    internal: true
    initialState: asked
    states:
      asked: { transitions: { approve: { actor: human, target: done, output: { verdict: fine } } } }
      done: { terminal: true }
