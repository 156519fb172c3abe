# PSD2's low-value exemption: a remote payment of up to 30 euros needs no strong customer authentication (SCA) until
# the card has spent 100 euros, or made five payments, since its last one. Amounts here are taken to be in euros.
version: 1

facts:
  sca_ok: bool  # reported once the payer has passed 3-D Secure

features:
  # The present payment is still pending, so these hold only the ones before it.
  spent_since_sca:
    {agg: sum, of: amount, by: card_id, where: status == "approved", window: {since: sca_ok, within: 400d}}
  payments_since_sca:
    {agg: count, by: card_id, where: status == "approved", window: {since: sca_ok, within: 400d}}

rules:
  - id: sca-required
    when: amount > 30 or spent_since_sca + amount > 100 or payments_since_sca >= 5
    action: challenge
    reason: "{payments_since_sca} payments and {spent_since_sca} EUR since the last authentication"
    tags: [psd2]
