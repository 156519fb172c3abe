defaults: {card_id: card-1, merchant_id: shop-1, amount: 5}

tests:
  - name: three declines block the next payment only if no approval came between them
    steps:
      - {transaction: {}, feedback: {status: declined}, repeat: 2}
      - {transaction: {}, feedback: {status: approved}}
      - {transaction: {}, feedback: {status: declined}, repeat: 3, expect: {not_fired: [declined-again]}}
      - {transaction: {}, expect: {decision: block, fired: [declined-again], features: {declines_in_a_row: 3}}}
