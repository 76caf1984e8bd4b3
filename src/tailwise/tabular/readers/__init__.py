"""Users' own problems, rewards and logs: CSV files, DataFrames and the arrays of other packages."""

from tailwise.tabular.readers.logs import is_log, read_dataset, read_log
from tailwise.tabular.readers.matrices import from_mdptoolbox, from_quantecon
from tailwise.tabular.readers.problems import read_problem
from tailwise.tabular.readers.rewards import read_rewards

__all__ = ["from_mdptoolbox", "from_quantecon", "is_log", "read_dataset", "read_log", "read_problem", "read_rewards"]
