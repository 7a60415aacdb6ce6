version: "1"
workflows:
  release:
    title: Release a build
    description: Test a build, get approval and ship it.
    version: 2.1.0
    tags: [deployment]
    aliases: [rollout]
    inputSchema:
      type: object
      required: [build]
      properties: { build: { type: integer } }
    initialContext: { score: 0 }
    initialState: drafted
    states:
      drafted:
        goal: Get the build tested
        guidance: Give the score that it reached.
        transitions:
          test:
            title: Record the tests
            description: Needs a score.
            target: testing
            inputSchema:
              type: object
              required: [score]
              properties: { score: { type: integer } }
            guards: [{ kind: expr, expr: $.arguments.score >= 50 }]
            prefill: { build: $.input.build }
            output: { score: $.arguments.score }
          export:
            role: exporter
            target: shipped
            executor: { kind: mcp, connection: crm, tool: export }
      testing:
        transitions:
          record:
            actor: deterministic
            target: review
            executor: { kind: mcp, connection: crm, tool: total }
            output: { total: $.output.total }
      review:
        transitions:
          release: { actor: human, target: approved }
      approved:
        transitions:
          ship: { target: shipped }
      shipped: { terminal: true }

  door:
    description: Opens once a release has a key.
    linkFilter: byGuards
    initialContext: { key: false }
    initialState: shut
    states:
      shut:
        transitions:
          find: { target: shut, output: { key: true } }
          open: { target: open, guards: [{ kind: expr, expr: $.context.key == true }] }
      open: { terminal: true }

  offer:
    timeoutMs: 50
    onTimeout: { target: lapsed }
    initialState: open
    states:
      open: { transitions: { accept: { target: done } } }
      lapsed: { transitions: { drop: { target: done } } }
      done: { terminal: true }

  broken:
    initialState: first
    states:
      first:
        transitions:
          call: { actor: deterministic, target: done, executor: { kind: mcp, connection: crm, tool: fail } }
      done: { terminal: true }

  payment:
    initialState: due
    states:
      due:
        transitions:
          pay: { target: paid, executor: { kind: mcp, connection: billing, tool: die } }
      paid: { terminal: true }

  outer:
    initialState: first
    states:
      first:
        transitions:
          delegate: { target: done, executor: { kind: workflow, definitionId: inner } }
      done: { terminal: true }

  inner:
    internal: true
    initialState: asked
    states:
      asked: { transitions: { answer: { target: done } } }
      done: { terminal: true }
