# What disputes say of a merchant and of a card. The limits are examples: take yours from the scheme's own rules.
version: 1

facts:
  dispute_reason: string  # reported when the payment is disputed

events:
  # A scheme counts a dispute in the month when it is raised, and a fact counts at the time of its payment.
  dispute: {merchant_id: string}

lists:
  frozen: {managed: true}

features:
  disputes_this_month: {agg: count, from: dispute, by: merchant_id, window: {tumbling: 1mo}}
  sales_last_month: {agg: count, by: merchant_id, where: status == "approved", window: {tumbling: 1mo, offset: 1}}
  dispute_percent: round(100 * disputes_this_month / sales_last_month, 2)

rules:
  - id: dispute-ratio
    description: This month's disputes against last month's sales.
    when: disputes_this_month >= 3 and dispute_percent >= 1.5
    action: review
    reason: "disputes are {dispute_percent}% of last month's sales"

  - id: freeze-on-dispute
    stage: feedback
    when: dispute_reason == "fraud"
    action: block
    add_to: {list: frozen, value: card_id, for: 30d}

  - {id: frozen-card, when: card_id in frozen, action: block, final: true}
