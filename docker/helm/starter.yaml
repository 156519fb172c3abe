version: 1
features:
  card_count_5m: {agg: count, by: card_id, window: 5m}
rules:
  - id: card-burst
    when: card_count_5m > 4
    action: block
    reason: "{card_count_5m} payments in 5 minutes"
