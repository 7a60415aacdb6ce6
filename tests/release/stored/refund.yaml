workflows:
  refund:
    inputSchema:
      type: object
      required: [amount]
      properties: { amount: { type: number } }
    rules:
      - { reach: paid, after: approve, by: human }
    initialState: asked
    states:
      asked:
        transitions:
          approve:
            actor: human
            target: approved
            guards: [{ kind: expr, expr: $.input.amount <= 500 }]
      approved:
        transitions:
          pay:
            actor: deterministic
            target: paid
            output: { paid: $.input.amount }
      paid: { terminal: true }
