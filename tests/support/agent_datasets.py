"""Reads the datasets of several agents, with Minari's own loader."""

import minari


def open_kind(folder, kind):
    return minari.MinariDataset(f"{folder}/data/{kind}-v0/data")


def read_matches(folder):
    """By match and agent, the episode's attributes and the episode."""
    matches = {}
    for path in sorted(folder.glob("data/*-v0/data/metadata.json")):
        dataset = minari.MinariDataset(path.parent)
        metadata = dataset.storage.get_episode_metadata(range(len(dataset)))
        for episode, about in zip(dataset, metadata, strict=True):
            assert (about["id"], about["total_steps"]) == (episode.id, len(episode))
            assert about["agent"] not in matches.setdefault(about["match"], {})
            matches[about["match"]][about["agent"]] = about, episode
        assert dataset.total_steps == sum(map(len, dataset))
    return dict(sorted(matches.items()))
