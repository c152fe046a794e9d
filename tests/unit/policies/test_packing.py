from gymfleet.policies.packing import Endpoint

KEY = "sk-SECRET.0123456789"


def test_a_key_is_hidden_also_where_a_text_was_cut_through_it():
    hide = Endpoint("openpi", "ws://a", 1, 1, KEY).without_key
    assert hide(f"{KEY[3:]} and {KEY}, and {KEY[:-3]}") == "[the key] and [the key], and [the key]"
