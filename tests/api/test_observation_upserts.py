"""Upserts of posted observations, compared with a dictionary that follows the documented rules."""

import random

from tests.support import assert_success, format_day

KEY_FIELDS = ("campaign_id", "ad_line_id", "date")
VALUE_FIELDS = ("reward", "spend", "budget", "clicks")


def test_random_batches_match_reference_upsert(api):
    rng = random.Random(0)
    for campaign_id in "cd":
        assert_success(api.create_campaign("ab", id=campaign_id, objective="conversions"))
    keys = [
        (campaign_id, ad_line_id, format_day(day))
        for campaign_id in "cd"
        for ad_line_id in "ab"
        for day in (0, 1, 90)
    ]
    expected_by_key = {}
    for _ in range(60):
        batch = []
        expected_counts = {"created": 0, "updated": 0, "unchanged": 0}
        for key in rng.sample(keys, rng.randint(1, 6)):
            values = {
                "reward": rng.choice([1, 1, 2]),
                "spend": rng.choice([5, 5, 6]),
                "budget": rng.choice([None, 7]),
                "clicks": rng.choice([None, None, 3, 4]),
            }
            batch.append(dict(zip(KEY_FIELDS, key, strict=True)) | values)
            previous = expected_by_key.get(key)
            # An observation without clicks keeps the stored clicks if its spend is unchanged.
            if previous and values["clicks"] is None and values["spend"] == previous["spend"]:
                values["clicks"] = previous["clicks"]
            outcome = (
                "created" if not previous else "unchanged" if previous == values else "updated"
            )
            expected_counts[outcome] += 1
            expected_by_key[key] = values
        assert assert_success(api.post_observations(*batch)) == expected_counts
        assert expected_by_key == {
            (campaign_id, row["ad_line_id"], row["date"]): {
                field: row[field] for field in VALUE_FIELDS
            }
            for campaign_id in "cd"
            for row in api.list_observations(campaign_id)
        }
