# yaml-language-server: $schema=../schemas/policy.schema.json
#
# A card payment must never be lost. Check this file with:  weir policy check deploy/policies
team: payments

# Without a match, the rules hold for every client that writes to these topics.
# match: {client_ids: ['pay-*']}

rules:
  - topics: ['payments', 'payments.*']

    # durable stands for:
    #   acks: all            whatever the client asks for
    #   require: {replication_factor: 3, min_insync_replicas: 2, unclean_election: false}
    #   on_exhausted: spool  in an outage records wait on disk, and then go out in order by themselves
    preset: durable

    # A record that the broker refuses is set aside for `weir dlq`, and the rest of its batch goes on.
    on_invalid: dead_letter

    # Check each record. A schema's path is relative to this file.
    # max_record_bytes: 1MiB
    # records: {require_key: true, require_headers: [trace-id], json_schema: payment.json}

    # Write a message once, even if a restarted service sends it again.
    # dedupe: {header: message-id, window: 1h}

    # Tell someone about dead letters, and about a spool that starts or ends.
    # notify: {url: 'https://hooks.example.com/payments'}
