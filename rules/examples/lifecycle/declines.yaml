# Consecutive declines: those of a card since its last approved payment.
version: 1

features:
  declines_in_a_row:
    {agg: count, by: card_id, where: status == "declined", window: {since: status == "approved", within: 30d}}

rules:
  - {id: declined-again, when: declines_in_a_row >= 3, action: block, reason: "{declines_in_a_row} declines in a row"}
