tests:
  - name: a payment is read as it is, and all else is worked out from it
    steps:
      - payload: payment.json
        expect:
          rules: []
          features: {bin: "510000", ip_country: PT, address: 1000-001/1 EXAMPLE STREET, exemption: low_value}
      - payload: payment.json
        transaction: {pan: "40001000****0002", email: a@throwaway.example}
        expect: {rules: [prepaid-disposable]}
      - payload: payment.json
        transaction: {card_id: card-2, items: [{category: gift_card, quantity: 2}, {category: gift_card, quantity: 2}]}
        expect: {rules: [gift-cards]}

  - name: a sanction stands against the list of VIPs
    lists: {vip: [card-1]}
    steps:
      - {payload: payment.json, transaction: {ip: 203.0.113.9}, expect: {decision: block, fired: [sanctions, vip]}}

  - name: a merchant has its own limits and its own block list
    tables: {merchants: {shop-1: {block_at: 20}, shop-2: {max_amount: 10}}}
    lists: {merchant_blocks: [shop-3/payer@example.org]}
    steps:
      - {payload: payment.json, transaction: {pan: "400500"}, expect: {decision: block, rules: [country-mismatch]}}
      - {payload: payment.json, transaction: {merchant_id: shop-2}, expect: {rules: [merchant-limit]}}
      - {payload: payment.json, transaction: {merchant_id: shop-3, card_id: card-2}, expect: {rules: [merchant-block]}}

  - name: a failed security code stops the capture
    steps:
      - {payload: payment.json, feedback: {cvc_check: fail}, expect: {decision: allow}, receipt: {decision: block}}
