# Every part of the format, for tests to damage. Nothing in it is run.
version: "1"
store: { kind: sqlite, path: runs.db }
audit: { sink: file, path: audit.jsonl }
discovery: { include: [proxy], enabled: true, index: memory }
connections:
  tools: { kind: mcp, command: tools, args: [a], env: { A: 1 } }
  shell: { kind: cli, command: run, args: [a], env: { A: b }, workingDirectory: . }
  api: { kind: rest, baseUrl: "${API}", headers: { A: b } }
capabilities:
  base:
    executor: { kind: mcp, connection: tools, tool: t, map: { a: $.context.n } }
    tags: [a]
    guards: [{ kind: permission, permission: p }]
    inputSchema: { type: object }
  wrapper: { wraps: base, tags: [b], reliability: { timeoutMs: 1 } }
  plain: { executor: { kind: noop }, examples: [1] }
proxy:
  import: [{ connection: tools, prefix: t, include: [a], exclude: [b], tags: [c] }]
  expose:
    - { capability: plain, as: other, tags: [x], executor: { kind: cli, connection: shell } }
    - { name: inline, aliases: [i], executor: { capability: plain } }
workflows:
  child:
    internal: true
    initialState: end
    states: { end: { terminal: true } }
  main:
    title: Main
    version: "2.0"
    revision: 2
    migrations: { 1: { states: { old: a }, rename: { m: n }, set: { k: 1 } } }
    limits: { steps: 5, cost: 1.5, parallel: 2 }
    tools: [look, pay]
    rules:
      - { reach: c, after: ask, by: human, role: r, since: [a] }
      - { tool: pay, when: "true", after: look, since: pay, same: id, at_most: 1, require: "true", reason: No. }
      - { tool: [pay], by: human, role: r, edit: [id], failed: error != null }
    inputSchema: { type: object, properties: { id: { default: 1 } }, additionalProperties: false }
    initialContext: { n: 0 }
    timeoutMs: 1000
    onTimeout: { target: z }
    maxChainDepth: 3
    initialState: a
    states:
      a:
        goal: Start
        linkFilter: byGuards
        onEnter: { executor: { capability: wrapper }, output: { seen: $ } }
        transitions:
          ask:
            target: b
            actor: human
            role: r
            inputSchema: { properties: { n: {} }, additionalProperties: false }
            prefill: { n: { concat: [a, $.context.n] } }
            executor: { kind: human, queue: q }
      b:
        transitions:
          call:
            target: c
            actor: deterministic
            guards:
              - { kind: not, guard: { kind: expr, expr: $.context.n < 0 } }
              - { kind: any_of, guards: [{ kind: role, role: r }, { kind: all_of, guards: [] }] }
              - { kind: cel, expr: "context.n in [0, 1]" }
              - { kind: evidence, requires: [human_request, { kind: mcp_tool_result, count: 1 }] }
            executor:
              kind: rest
              connection: api
              method: POST
              path: /a/{id}
              query: { q: $.input.id }
              headers: { B: c }
              body: [{ n: $.context.n }]
              idempotencyKey: "{workflowId}"
            reliability:
              retry: { maxAttempts: 2, backoff: fixed, initialDelayMs: 1, maxDelayMs: 2, retryOn: [timeout] }
              fallback: { strategy: first_success, executors: [{ kind: cli, command: x, args: [1], env: { A: b } }] }
            output: { n: { add: [$.context.n, $.output.status] } }
            branches: [{ when: { kind: jsonpath, expr: $.context.n == 2 }, target: z }]
      c:
        transitions:
          delegate: { target: z, executor: { kind: workflow, definitionId: child, input: { n: $.context.n } } }
      z: { terminal: true }
