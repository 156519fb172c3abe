# Start here. Every *.yaml file in this folder is merged into one rule set, and a running server picks up each
# edit. `velocheck check` finds mistakes; `velocheck test` runs the *.test.yaml files.
#
# This file needs only the required fields: id, card_id, merchant_id and amount.
version: 1

settings:
  # Every decision, label and change is kept this long in the archive. Remove the line to keep none.
  keep_archive: 400d

tables:
  # EXAMPLE RATES, rounded and not kept up to date. Replace fx.csv with your own.
  fx: {file: fx.csv, key: currency, columns: {usd: number}}

features:
  # A feature is either an expression...
  # Limits in these files are in dollars. An amount with no currency is taken to be in dollars.
  usd: amount if currency is null else amount * fx[currency].usd
  # A refund is negative. An amount of zero is a card check, which thieves use too, so it counts.
  is_payment: amount >= 0

  # ...or an aggregate over a window that ends at this transaction, and includes it.
  card_count_5m: {agg: count, by: card_id, where: is_payment, window: 5m}
  card_usd_24h: {agg: sum, of: usd, by: card_id, where: is_payment, window: 24h}

rules:
  # A rule with an action decides by itself. The most severe action wins.
  - id: card-burst
    description: A stolen card is used as fast as possible, before it is cancelled.
    when: is_payment and card_count_5m > 4
    action: block
    reason: "{card_count_5m} payments in 5 minutes"

  - id: spend-cap
    description: A rolling cap, which cannot be spent twice around midnight.
    when: is_payment and card_usd_24h > 5000
    action: review
    reason: "{card_usd_24h} USD in 24 hours"

  # A rule with a score is one sign among several. The scores add up and meet the thresholds below.
  - id: large-payment
    description: Harmless alone, but it takes any other weak sign to a review.
    when: usd >= 500
    score: 20
    reason: "{usd} USD"

  # What is missing is null, and a rule never fires on null. So say so when limits cannot be applied.
  - id: unknown-currency
    description: With no rate, the payment would slip past every limit on amounts.
    when: is_payment and usd is null
    action: review
    reason: "no rate for {currency} in fx.csv"

thresholds: {review: 50, challenge: 80, block: 120}
