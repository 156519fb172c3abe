# Scores the payment in an Adyen AUTHORISATION webhook as it is:
#   velocheck serve --rules rules/examples/adyen
#   curl localhost:8000/v1/score -d @rules/examples/adyen/webhook.json
# What `additionalData` holds depends on the webhook's settings. `missing` in GET /v1/status shows what never comes.
version: 1

settings:
  # Adyen gives these amounts other decimal places than ISO 4217 does.
  decimals: {CLP: 2, ISK: 2, CVE: 0, IDR: 0}

fields:
  id: {path: notificationItems.0.NotificationRequestItem.pspReference}
  timestamp: {path: notificationItems.0.NotificationRequestItem.eventDate}
  amount_minor: {path: notificationItems.0.NotificationRequestItem.amount.value}
  currency: {path: notificationItems.0.NotificationRequestItem.amount.currency}
  merchant_id: {path: notificationItems.0.NotificationRequestItem.merchantAccountCode}
  card_id: {path: notificationItems.0.NotificationRequestItem.additionalData.alias}
  # Adyen sends "true" and "false" as text.
  success: {type: string, path: notificationItems.0.NotificationRequestItem.success}
  ip: {type: ip, path: notificationItems.0.NotificationRequestItem.additionalData.shopperIP}
  issuer_country: {type: string, path: notificationItems.0.NotificationRequestItem.additionalData.issuerCountry}
  # The last key holds a dot, so the path is written as a list.
  billing_country:
    type: string
    path: [notificationItems, 0, NotificationRequestItem, additionalData, billingAddress.country]

features:
  major: amount
  refusals_nearby: {agg: count, by: "subnet(ip, 24, 64)", where: success == "false", window: 1h}

rules:
  - id: refusals-from-a-network
    when: success == "true" and refusals_nearby >= 5
    action: review
    reason: "{major} {currency} went through after {refusals_nearby} refusals from this network"
  - {id: billed-abroad, when: issuer_country != billing_country, score: 20}
