defaults: {card_id: card-1, merchant_id: shop-1}

tests:
  - name: the sixth small payment needs authentication, which starts the count again
    steps:
      - {transaction: {amount: 5}, feedback: {status: approved}, repeat: 5, every: 1h, expect: {decision: allow}}
      - {transaction: {amount: 5}, feedback: {status: approved, sca_ok: true}, expect: {fired: [sca-required]}}
      - {transaction: {amount: 5}, expect: {decision: allow, features: {payments_since_sca: 0}}}

  - name: so does one that takes the total past 100, unless an earlier one was declined
    steps:
      - {transaction: {amount: 30}, feedback: {status: approved}, repeat: 3, every: 1h, expect: {decision: allow}}
      - {transaction: {amount: 10}, feedback: {status: declined}, expect: {not_fired: [sca-required]}}
      - {transaction: {amount: 10.01}, expect: {decision: challenge, features: {spent_since_sca: 90}}}
