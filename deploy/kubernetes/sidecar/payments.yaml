team: payments
rules:
  - topics: ['payments', 'payments.*']
    preset: durable
    on_invalid: dead_letter
