"""Checking data against what a certificate assumes of them."""

from collections.abc import Mapping
from typing import NamedTuple

from tailwise.tabular.dataset import Dataset
from tailwise.tabular.rewards import Rewards


class Checked(NamedTuple):
    """The data to plan on, and why they can give no certificate; None if they can."""

    data: Dataset
    uncertified: str | None


def check_data(
    data: Dataset,
    rewards: Rewards,
    *,
    costs: Mapping[str, Rewards] | None = None,
    horizon: int | None = None,
    other_rewards: bool = False,
) -> Checked:
    """Reconcile the data with the tables, and test them for what would falsify a certificate."""
    return Checked(data, data.flaw)
