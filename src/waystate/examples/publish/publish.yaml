version: "1"

connections:
  desk:
    kind: cli
    command: ${PUBLISH_PYTHON}
    args: ["${PUBLISH_DESK}"]

workflows:
  publish:
    title: Publish an article
    description: Draft an article, pass the style check, get a person's approval, and put it on the site.
    inputSchema:
      type: object
      required: [slug]
      properties:
        slug: { type: string, pattern: "^[a-z0-9][a-z0-9-]*$", maxLength: 60, description: The page's file name. }
      additionalProperties: false
    initialContext: { drafts: 0 }

    # Proved before anything runs. `since` means that a new draft needs a new check and a new approval.
    rules:
      - { reach: publish, after: check_style, since: write }
      - { reach: publish, after: approve, by: human, since: write }

    initialState: drafting
    states:
      drafting:
        goal: Write the article
        guidance: If the context has notes, the last draft was sent back. Follow them.
        transitions:
          write:
            target: checking
            inputSchema:
              type: object
              required: [text]
              properties:
                text: { type: string, minLength: 1, maxLength: 20000 }
              additionalProperties: false
            output:
              text: $.arguments.text
              drafts: { add: [$.context.drafts, 1] }

      checking:
        transitions:
          check_style:
            actor: deterministic
            executor: { kind: cli, connection: desk, args: [check, $.context.text], repeatable: true }
            output:
              passed: $.output.json.passed
              notes: $.output.json.notes
            branches:
              - { when: { kind: expr, expr: $.context.passed == true }, target: review }
            target: drafting

      review:
        goal: Wait for a person to decide
        transitions:
          approve: { actor: human, target: approved }
          send_back:
            actor: human
            target: drafting
            inputSchema:
              type: object
              required: [reason]
              properties:
                reason: { type: string }
              additionalProperties: false
            output:
              notes: $.arguments.reason

      approved:
        goal: Put the approved text on the site
        transitions:
          publish:
            target: published
            executor: { kind: cli, connection: desk, args: [publish, $.input.slug, $.context.text], repeatable: true }
            reliability: { timeoutMs: 30000 }
            output:
              page: $.output.json.page

      published:
        terminal: true
