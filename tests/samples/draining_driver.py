"""Opens an episode on each of two workers. The test then deletes the first, and kills the second."""

import json
import time

import gymfleet
from gymfleet.external import ExternalError, PolicyClient

with gymfleet.connect() as fleet, fleet.sampler("callers:policy") as sampler:
    by_worker = {}
    while len(by_worker) < 2:
        with PolicyClient(fleet.external.url, token=fleet.external.token) as client:
            episode = client.start_episode()
            if by_worker.setdefault(episode.partition(".")[0], episode) == episode:
                client.get_action(episode, [1, 2, 0])
            else:
                client.end_episode(episode, [0, 0, 0])
    print("open at", json.dumps(list(by_worker)))
    draining, doomed = by_worker.values()
    try:
        while True:
            client.log_returns(doomed, 0)
            time.sleep(0.2)
    except ExternalError as error:
        print(error)
    assert client.get_action(draining, [1, 2, 1]) == 4
    client.end_episode(draining, [1, 2, 2])
    assert next(sampler.episodes(1)).actions.tolist() == [3, 4]
