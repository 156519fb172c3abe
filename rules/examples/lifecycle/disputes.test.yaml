defaults: {card_id: "card-{n}", merchant_id: shop-1, amount: 5}

tests:
  - name: the third dispute in February on 200 sales in January is 1.5%
    steps:
      - {transaction: {}, feedback: {status: approved}, repeat: 200, every: 1h}
      - {at: 30d, event: {dispute: {merchant_id: shop-1}}, repeat: 2}
      - {transaction: {}, expect: {not_fired: [dispute-ratio], features: {dispute_percent: 1}}}
      - {event: {dispute: {merchant_id: shop-1}}}
      - {transaction: {}, expect: {decision: review, fired: [dispute-ratio]}}

  - name: a dispute for fraud freezes the card for 30 days from when it is reported
    steps:
      - {transaction: {}, feedback: {dispute_reason: not received}, receipt: {decision: allow, rules: []}}
      - {after: 60d, feedback: {dispute_reason: fraud}, receipt: {decision: block, fired: [freeze-on-dispute]}}
      - {after: 29d, transaction: {}, expect: {decision: block, fired: [frozen-card]}}
      - {after: 1d, transaction: {}, expect: {not_fired: [frozen-card]}}
