# Where a payment comes from. Every field here is optional: without it, the rules that read it stay silent.
version: 1

fields:
  ip: ip                # each address gets one spelling, and anything else is null
  device_id: string
  country: string       # where the payer is
  card_country: string  # where the card was issued, spelled the same way
  lat: number           # where the payer is, in degrees
  lon: number

features:
  # Any field can be a key.
  ip_cards_10m: {agg: distinct, of: card_id, by: ip, where: is_payment, window: 10m}
  device_cards_24h: {agg: distinct, of: card_id, by: device_id, where: is_payment, window: 24h}

  # One `where` for all three, so that they describe the same earlier payment.
  is_located: is_payment and lat is not null and lon is not null
  last_lat: {agg: last, of: lat, by: card_id, where: is_located, window: 24h, include_current: false}
  last_lon: {agg: last, of: lon, by: card_id, where: is_located, window: 24h, include_current: false}
  last_located: {agg: last, of: timestamp, by: card_id, where: is_located, window: 24h, include_current: false}
  travel_km: round(km_between(last_lat, last_lon, lat, lon))
  travel_minutes: round(seconds_between(last_located, timestamp) / 60)

rules:
  - id: ip-many-cards
    description: A list of cards is tried from one address. Offices share addresses too, so challenge, not block.
    when: is_payment and ip_cards_10m > 8
    action: challenge
    reason: "{ip_cards_10m} cards from this address in 10 minutes"

  - id: device-many-cards
    description: More cards on one device than a household has.
    when: is_payment and device_cards_24h > 4
    action: block
    reason: "{device_cards_24h} cards on this device in 24 hours"

  - id: impossible-travel
    description: Faster than a plane (15 km a minute). Short distances are left out, as locations are rough.
    when: is_payment and travel_km > 500 and travel_km > 15 * travel_minutes
    score: 50
    reason: "{travel_km} km in {travel_minutes} min"

  - id: country-mismatch
    description: Travellers do this every day, so it is only a weak sign.
    when: usd >= 100 and country != card_country
    score: 30
    reason: "a card from {card_country}, used in {country}"
