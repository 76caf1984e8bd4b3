title: The best policies for CVaR
captions:
  "*/plans":
  "*/returns": >-
    The distribution of the return, for the policy planned at each τ. The shaded part is the worst τ of episodes, and its
    mean is the CVaR.
  "*/trade-off": >-
    Left: the CVaR and the mean of the policy planned at each τ. Right: the mean that each policy gives up for a better
    tail.
