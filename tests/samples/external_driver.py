"""A driver whose own threads call in through the job's Service."""

import callers

import gymfleet

with gymfleet.connect() as fleet, fleet.sampler("callers:policy") as sampler:
    workers = set()
    # Each connection gets a pod at random, and the second pod may not be in the Service yet.
    while len(workers) < 2:
        workers = callers.crowd([fleet.external.url] * 3, fleet.external.token)
        callers.assert_none_mixed_or_lost(list(sampler.episodes(200)))
    print(f"200 whole episodes at {fleet.external.url} from", *sorted(workers))
