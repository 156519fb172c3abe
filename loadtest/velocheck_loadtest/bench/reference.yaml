# What most benchmarks score: how often and how much a card and a merchant paid, over five spans of time.
version: 1
settings:
  deadline: 5s  # a degraded answer voids a figure, so a hiccup of the machine should not cause one

features:
  card_count_5m: {by: card_id, window: 5m, agg: count}
  card_count_1h: {by: card_id, window: 1h, agg: count}
  card_count_1d: {by: card_id, window: 1d, agg: count}
  card_count_7d: {by: card_id, window: 7d, agg: count}
  card_count_30d: {by: card_id, window: 30d, agg: count}
  card_sum_5m: {by: card_id, window: 5m, agg: sum, of: amount}
  card_sum_1h: {by: card_id, window: 1h, agg: sum, of: amount}
  card_sum_1d: {by: card_id, window: 1d, agg: sum, of: amount}
  card_sum_7d: {by: card_id, window: 7d, agg: sum, of: amount}
  card_sum_30d: {by: card_id, window: 30d, agg: sum, of: amount}

  merchant_count_5m: {by: merchant_id, window: 5m, agg: count}
  merchant_count_1h: {by: merchant_id, window: 1h, agg: count}
  merchant_count_1d: {by: merchant_id, window: 1d, agg: count}
  merchant_count_7d: {by: merchant_id, window: 7d, agg: count}
  merchant_count_30d: {by: merchant_id, window: 30d, agg: count}
  merchant_sum_5m: {by: merchant_id, window: 5m, agg: sum, of: amount}
  merchant_sum_1h: {by: merchant_id, window: 1h, agg: sum, of: amount}
  merchant_sum_1d: {by: merchant_id, window: 1d, agg: sum, of: amount}
  merchant_sum_7d: {by: merchant_id, window: 7d, agg: sum, of: amount}
  merchant_sum_30d: {by: merchant_id, window: 30d, agg: sum, of: amount}

rules:
  - id: card-rapid-fire
    when: card_count_5m > 4
    action: block
    reason: "The card paid {card_count_5m} times within 5m"
  - id: card-hour-count
    when: card_count_1h > 20
    action: review
  - id: card-hour-spend
    when: card_sum_1h > 2000
    action: challenge
  - id: card-day-spend
    when: card_sum_1d > 5000
    action: block
  - id: card-week-in-a-day
    when: card_count_1d > 50 and card_count_1d > card_count_7d / 2
    score: 30
  - id: card-month-in-a-week
    when: card_sum_7d > 3000 and card_sum_7d > card_sum_30d * 0.9
    score: 30
  - id: above-card-mean
    when: card_count_30d > 10 and amount > 5 * card_sum_30d / card_count_30d
    score: 40
  - id: merchant-small-change
    when: merchant_count_5m > 50 and merchant_sum_5m / merchant_count_5m < 2
    action: review
  - id: merchant-day-in-an-hour
    when: merchant_count_1d > 100000 and merchant_count_1h > merchant_count_1d / 2
    score: 20
  - id: above-merchant-mean
    when: amount > 20 * merchant_sum_30d / merchant_count_30d
    score: 40

thresholds:
  review: 50
  block: 90
