# yaml-language-server: $schema=../schemas/policy.schema.json
#
# A page must never wait for its click to be recorded. Check this file with:  weir policy check deploy/policies
team: clickstream

rules:
  - topics: ['clicks', 'clicks.*']

    # fast stands for:
    #   acks: 0                              the client's own choice stands
    #   retry: {attempts: 3, deadline: 1s}   no send waits longer than this
    #   on_exhausted: drop                   what cannot be delivered by then is counted, logged and let go
    preset: fast

    # Past this much a second, the team's clients are slowed down. They do not fail.
    rate: {bytes: 10MiB, records: 50000}

    # To see what a rule would do before it does it:
    # mode: observe
