title: The best policies
captions:
  "*/plans":
  "*/returns": >-
    The distribution of the total, under the policy for each objective. Where the objective is the mean of the worst
    episodes, those are shaded.
  "*/against-*": The distribution of the total, under the plan and under the rule that it is compared with.
  "*/trade-off": >-
    Left: the CVaR and the mean of the policy planned at each τ. Right: those policies beside the frontier, which is the
    best mean for each CVaR.
  "*/frontier": The best mean that any policy can have for each value of the CVaR.
