# The rules of a mid-size processor: 28 aggregates over 9 keys, with windows of up to 90 days.
version: 1
settings: {deadline: 5s}
fields: {email: string, email_domain: string, ip: string, device_id: string, customer: string, bin: string, card_country: string, ip_country: string,
  funding: string, cvc_check: string, three_ds: bool, ship_addr: string, name: string, merchant_email: string, giftcard_qty: number, lat: number, lon: number, bucket: number, ship_country: string}
events:
  dispute: {merchant_id: string, card_id: string, kind: string}
tables:
  merchants: {file: merchants.csv, key: merchant_id, columns: {max_amount: number, card_hourly: number, mcc: string}}
lists:
  disposable: [mailinator.com, yopmail.com]
  sanctioned: [IR, KP]
  vip: {managed: true}
  merchant_blocks: {managed: true}
  blocked_emails: {managed: true}
features:
  card_1h: {agg: count, by: card_id, window: 1h}
  card_1d: {agg: count, by: card_id, window: 1d}
  card_m_1h: {agg: count, by: [merchant_id, card_id], window: 1h}
  ip_1h: {agg: count, by: ip, window: 1h}
  email_1d: {agg: count, by: email, window: 1d}
  declines_ip_1h: {agg: count, by: ip, where: 'status == "declined"', window: 1h}
  blocked_card_1d: {agg: count, by: card_id, where: 'decision == "block"', window: 1d}
  cards_per_ip_1d: {agg: distinct, of: card_id, by: ip, window: 1d}
  cards_per_email_90d: {agg: distinct, of: card_id, by: email, window: 90d}
  emails_per_card_90d: {agg: distinct, of: email, by: card_id, window: 90d}
  names_per_card_7d: {agg: distinct, of: name, by: card_id, window: 7d}
  cards_per_addr_7d: {agg: distinct, of: card_id, by: ship_addr, window: 7d}
  card_first: {agg: first, of: timestamp, by: card_id, window: 90d, include_current: false}
  card_last: {agg: last, of: timestamp, by: card_id, window: 90d, include_current: false}
  last_ip: {agg: last, of: ip, by: card_id, window: 90d, include_current: false}
  card_avg: {agg: avg, of: amount, by: card_id, window: 90d, include_current: false}
  card_sd: {agg: stddev, of: amount, by: card_id, window: 90d, include_current: false}
  z: (amount - card_avg) / card_sd
  same_amount_1h: {agg: count, by: [card_id, amount], window: 1h}
  card_frauds: {agg: count, by: card_id, where: fraud, window: 90d}
  m_sales_30d: {agg: count, by: merchant_id, where: 'status == "approved"', window: 30d}
  m_disputes_mtd: {agg: count, from: dispute, by: merchant_id, window: {tumbling: 1mo}}
  m_avg_90d: {agg: avg, of: amount, by: merchant_id, window: 90d}
  m_refunds_30d: {agg: sum, of: amount, by: merchant_id, where: amount < 0, window: 30d}
  bin_cards_10m: {agg: distinct, of: card_id, by: [merchant_id, bin], window: 10m}
  tra_fraud: {agg: sum, of: amount, by: [], where: fraud, window: 90d}
  tra_all: {agg: sum, of: amount, by: [], where: 'status == "approved"', window: 90d}
  lv_sum: {agg: sum, of: amount, by: card_id, window: {since: three_ds, within: 90d}}
  lv_n: {agg: count, by: card_id, window: {since: three_ds, within: 90d}}
  exemption: '"low_value" if amount <= 30 and lv_sum <= 100 and lv_n <= 5 else ("tra" if amount <= 100 and tra_fraud / tra_all <= 0.0013 else "none")'
rules:
  - {id: sanctions, when: ip_country in sanctioned, action: block}
  - {id: vip, when: card_id in vip, action: allow}
  - {id: cvc, when: 'cvc_check == "fail"', action: block}
  - {id: prepaid-disposable, when: 'funding == "prepaid" and email_domain in disposable', action: review}
  - {id: country-mismatch, when: card_country != ip_country, score: 20}
  - {id: merchant-limit, when: 'amount > coalesce(merchants[merchant_id].max_amount, 1000)', action: review, reason: "over merchant limit"}
  - {id: merchant-velocity, when: 'card_m_1h > coalesce(merchants[merchant_id].card_hourly, 5)', action: block}
  - {id: merchant-block, when: merchant_email in merchant_blocks, action: block}
  - {id: blocked-email, when: email in blocked_emails, action: block}
  - {id: card-velocity, when: card_1h > 5 or card_1d > 15, action: block}
  - {id: ip-velocity, when: ip_1h > 20, score: 30}
  - {id: email-velocity, when: email_1d > 10, score: 30}
  - {id: ip-declines, when: declines_ip_1h > 3, action: block}
  - {id: blocked-before, when: blocked_card_1d > 2, action: block}
  - {id: cards-per-ip, when: cards_per_ip_1d > 5, action: challenge}
  - {id: cards-per-email, when: cards_per_email_90d > 4, score: 40}
  - {id: emails-per-card, when: emails_per_card_90d > 3, score: 40}
  - {id: names-per-card, when: names_per_card_7d > 2, score: 40}
  - {id: cards-per-address, when: cards_per_addr_7d > 3, score: 40}
  - {id: new-card-3ds, when: card_first is null and amount > 200, action: challenge}
  - {id: dormant, when: 'seconds_between(card_last, timestamp) > 60 * 86400', score: 20}
  - {id: ip-changed, when: last_ip != ip, score: 5}
  - {id: zscore, when: z > 4, score: 30}
  - {id: same-amount, when: same_amount_1h > 2, score: 30}
  - {id: round, when: amount % 100 == 0 and amount >= 500, score: 10}
  - {id: card-had-fraud, when: card_frauds > 0, action: block}
  - {id: vamp-approx, when: m_disputes_mtd / m_sales_30d > 0.015, action: review}
  - {id: merchant-ticket, when: amount > 10 * m_avg_90d, score: 20}
  - {id: merchant-refunds, when: m_refunds_30d < -50000, action: review}
  - {id: bin-attack, when: bin_cards_10m > 20, action: block}
  - {id: giftcards, when: giftcard_qty > 3, action: review}
  - {id: sca-required, when: 'exemption == "none" and bucket < 10', action: challenge, mode: shadow}
thresholds: {review: 50, block: 100}
