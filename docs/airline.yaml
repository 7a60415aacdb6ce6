# Six clauses of the airline policy in Sierra's tau-bench (https://github.com/sierra-research/tau-bench), as rules.
version: "1"
workflows:
  airline:
    initialState: open
    states: { open: { transitions: { close: { target: closed } } }, closed: { terminal: true } }
    rules:
      - { tool: "*", failed: 'type(result) == string && result.startsWith("Error")' }
      - { tool: [update_reservation_*, cancel_reservation], after: get_reservation_details, same: reservation_id }
      - { tool: [book_reservation, send_certificate], after: get_user_details, same: user_id }
      - tool: cancel_reservation
        after: get_reservation_details
        same: reservation_id
        require: >
          earlier.result.cabin == "business" || earlier.result.insurance == "yes"
          || timestamp(earlier.result.created_at + "Z") >= timestamp("2024-05-14T15:00:00Z")
        reason: Cancelling needs business class, insurance, or a booking less than a day old.
      - tool: update_reservation_flights
        after: get_reservation_details
        same: reservation_id
        require: >
          earlier.result.cabin != "basic_economy" || arguments.flights.all(new,
          earlier.result.flights.exists(old, old.flight_number == new.flight_number && old.date == new.date))
        reason: A basic economy trip keeps the flights and dates that it has.
      - tool: update_reservation_baggages
        after: get_reservation_details
        same: reservation_id
        require: arguments.total_baggages >= earlier.result.total_baggages
        reason: Keep at least as many bags as the reservation has.
      - tool: book_reservation
        require: >
          size(arguments.passengers) <= 5 && ["certificate", "credit_card", "gift_card"].all(kind,
          arguments.payment_methods.filter(p, p.payment_id.startsWith(kind)).size() <= (kind == "gift_card" ? 3 : 1))
        reason: Book for 5 people or fewer, and pay with no more than 1 certificate, 1 credit card and 3 gift cards.
