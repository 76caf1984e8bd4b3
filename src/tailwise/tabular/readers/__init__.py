"""Users' own problems, rewards and logs: tables, functions, and the arrays and files of other packages."""

from tailwise.tabular.readers.functions import from_function
from tailwise.tabular.readers.logs import is_log, read_dataset, read_log
from tailwise.tabular.readers.matrices import from_mdptoolbox, from_quantecon
from tailwise.tabular.readers.problems import read_problem
from tailwise.tabular.readers.rewards import read_possible, read_rewards

__all__ = [
    "from_function",
    "from_mdptoolbox",
    "from_quantecon",
    "is_log",
    "read_dataset",
    "read_log",
    "read_possible",
    "read_problem",
    "read_rewards",
]
