"""The one kind of policy: a memory, and a table that gives the chance of each action."""

from tailwise.tabular.policy.memory import NO_MEMORY, Budget, CostCounter, CostsSoFar, Memory, RescaledBudget
from tailwise.tabular.policy.policy import Agent, Policy, load_policies, save_policies, select_policy
from tailwise.tabular.policy.tables import NO_ACTION, Actions, RangeTable, Table, WindowTable, action_type

__all__ = [
    "NO_ACTION",
    "NO_MEMORY",
    "Actions",
    "Agent",
    "Budget",
    "CostCounter",
    "CostsSoFar",
    "Memory",
    "Policy",
    "RangeTable",
    "RescaledBudget",
    "Table",
    "WindowTable",
    "action_type",
    "load_policies",
    "save_policies",
    "select_policy",
]
