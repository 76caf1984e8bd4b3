paper: reward-free
title: Reward-free exploration on the paper's grid
captions:
  figure1: >-
    The paper's Figure 1. Expected visits to each cell of the true grid in reward setup 1, by the policy planned on the
    true model P and by those planned on explored data. Many routes tie, so routes can differ while the CVaR hardly does.
  figure2: The paper's Figure 2. The same in setup 2, from the same explored data; only the reward has changed.
  visits-*: Expected visits to each cell of the true grid, by the policies planned on the true model and on explored data.
  table*:
  returns-*: >-
    The distribution of the return on the true grid, for the policy planned at each τ. The shaded part is the worst τ of
    episodes, and its mean is the CVaR.
  explorers: The true CVaR that is lost by planning on each explorer's data, against the amount of data.
  certificates: >-
    The width of the certificate, which bounds the CVaR lost, against the amount of data. The bounds hold at every amount
    at once.
  larger-taus: >-
    One dataset serves every larger τ′. Each colour is a dataset; solid lines are the width of the certificate, and
    dashed lines the true loss.
  stopping: >-
    Episodes until the paper's stopping rule is met, against ε and τ. The dashed and dotted lines have the slopes of its
    upper and lower bounds; their heights mean nothing.
  discretisation: >-
    CVaR-VI-DISC rounds rewards up to multiples of η. The gap between the bounds that it reports is at most Hη, and the
    policy itself loses less.
